# A 135M base model trains on word problems and on reasoning-gym's chains of sums, and draws most where it is learning.
# It is the second mixture that was tried, first with data.seed=99.
model: HuggingFaceTB/SmolLM2-135M
max_new_tokens: 32
freeze_embeddings: true
data:
  source: stories
  levels: 1-2
  size: 1000
  heldout: 100
  # With a weight of 1, and stories of levels 1-3, the sums taught the model to give bare answers to the stories too.
  mix: {gym:chain_sum@1-2: 0.25}
  curriculum: true
prompt:
  stop: ["\n"]
grpo:
  steps: 20
  learning_rate: 1.2e-5
  schedule: linear
  prompts_per_step: 12
  samples_per_prompt: 8
  temperature: 0.7
eval:
  every: 10
  samples: 0
