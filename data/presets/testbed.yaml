# A base model of two million weights is pretrained on the spot, and RL then teaches it to find where a chain starts.
model: zerorl:testbed
max_new_tokens: 128
checkpoint_every: 20
data:
  source: starts
  levels: 4-5
  heldout: 1000
  # The task was designed on problems of seed 0, and these settings were chosen on those of seed 99.
  seed: 1
grpo:
  steps: 40
  # At 3e-4 the model loses some of its arithmetic.
  learning_rate: 1e-4
  schedule: linear
  prompts_per_step: 16
  samples_per_prompt: 8
eval:
  every: 20
