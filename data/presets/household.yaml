# A 135M base model learns the household game on two CPU cores: a cold start on the expert's games, then RL.
# The game and the settings were chosen, with another seed and on training games, so that RL can learn in minutes. With
# other things lying about, it did not.
model: HuggingFaceTB/SmolLM2-135M
stages: sft+grpo
max_new_tokens: 24
freeze_embeddings: true
batch_tokens: 1024
checkpoint_every: 4
agent:
  env: household
  max_turns: 8
  parallel: 48
reward:
  correct: 10
sft:
  steps: 24
  examples_per_step: 1
  learning_rate: 1e-4
grpo:
  steps: 8
  learning_rate: 1e-5  # at 5e-5 one step undoes the cold start
  minibatches: 2
  prompts_per_step: 4
  samples_per_prompt: 6
  temperature: 0.8
eval:
  sets: [L0, L1, L2]
  limit: 48
  samples: 0
