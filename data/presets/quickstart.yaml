# A 135M base model learns one-step word problems on two CPU cores.
# It needs about 4 GB. The recipe was chosen with data.seed=99 and other seeds.
model: HuggingFaceTB/SmolLM2-135M
max_new_tokens: 32
freeze_embeddings: true
data:
  source: stories
  levels: 1-2
  heldout: 200
prompt:
  style: plain
  stop: ["\n"]
grpo:
  steps: 30
  learning_rate: 1.2e-5
  schedule: linear
  prompts_per_step: 12
  samples_per_prompt: 8
  # At 1.0 most of this model's right answers are lucky guesses, and it can learn to guess.
  temperature: 0.7
eval:
  every: 10
  temperature: 0.7
