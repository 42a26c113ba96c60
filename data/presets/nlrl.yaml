# Natural-language RL at tic-tac-toe for a testbed model. The writer is the exact control until you set nlrl.writer.
model: zerorl:testbed
stages: nlrl
max_new_tokens: 2
# With fewer steps, the base does not yet see which move completes a line, and the critic is slow to learn it.
pretrain: {corpus: boards, width: 64, layers: 3, steps: 1600, problems_per_step: 32}
prompt: {style: plain, template: "{question}"}
data: {heldout: 500}
nlrl:
  game: tic-tac-toe
  steps: 20
  games: 96
  rollouts: 10
  learning_rate: 5e-4
  assessment_tokens: 12
eval: {every: 2, samples: 0}
