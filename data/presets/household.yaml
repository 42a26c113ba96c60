# A 135M base model learns the household game on two CPU cores: a cold start on the expert's games, then RL.
model: HuggingFaceTB/SmolLM2-135M
stages: sft+grpo
max_new_tokens: 24
freeze_embeddings: true
batch_tokens: 1024
checkpoint_every: 4
agent:
  env: household
  max_turns: 10
  parallel: 48
reward:
  correct: 10
sft:
  steps: 24
  examples_per_step: 2
  learning_rate: 1e-4
grpo:
  steps: 10
  learning_rate: 1.5e-5
  schedule: linear
  prompts_per_step: 4
  samples_per_prompt: 6
  temperature: 0.8
eval:
  sets: [L0, L1, L2]
  limit: 48
  samples: 0
