# RL in the household game for a testbed model that was pretrained on a careless player's games.
model: zerorl:testbed
max_new_tokens: 16
pretrain: {corpus: household, width: 128, layers: 3, steps: 600, problems_per_step: 24}
prompt:
  style: plain
  template: "{question}"
agent:
  env: household
  max_turns: 10
  parallel: 128
reward:
  correct: 10
grpo:
  steps: 30
  learning_rate: 1e-4
  prompts_per_step: 8
  samples_per_prompt: 8
eval:
  sets: [L0, L1, L2]
  every: 30
  samples: 1
  temperature: 1.0
