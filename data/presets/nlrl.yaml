# Natural-language RL at tic-tac-toe for a testbed model. The writer is the exact control until you set nlrl.writer.
model: zerorl:testbed
stages: nlrl
max_new_tokens: 2
pretrain: {corpus: boards, width: 64, layers: 3, steps: 400, problems_per_step: 32}
prompt: {style: plain, template: "{question}"}
data: {heldout: 500}
nlrl:
  game: tic-tac-toe
  steps: 8
  games: 128
  learning_rate: 5e-4
  assessment_tokens: 12
eval: {every: 1, samples: 0}
