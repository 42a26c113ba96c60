# A 256M vision-language model learns to count the shapes in an image, on two CPU cores.
# These are the first settings that were tried. Encoding the images takes two thirds of the time.
model: HuggingFaceTB/SmolVLM-256M-Instruct
max_new_tokens: 12
freeze_embeddings: true
data:
  source: images:counting
  size: 1000
  heldout: 200
prompt:
  style: chat
  template: "{question} Answer with a number."
  stop: ["\n"]
grpo:
  steps: 24
  learning_rate: 1.2e-5
  schedule: linear
  prompts_per_step: 8
  samples_per_prompt: 8
  temperature: 1.0
eval:
  every: 24
