# A 135M base model learns to shop in a generated catalogue. Set webshop.folder to use WebShop's own files.
model: HuggingFaceTB/SmolLM2-135M
stages: sft+grpo
max_new_tokens: 32
freeze_embeddings: true
batch_tokens: 1024
checkpoint_every: 2
agent:
  env: webshop
  format: react
  max_turns: 6
sft:
  steps: 16
  examples_per_step: 1
  learning_rate: 1e-4
grpo:
  steps: 4
  learning_rate: 1e-5
  prompts_per_step: 4
  samples_per_prompt: 4
  temperature: 0.8
eval:
  sets: [test]
  limit: 32
  samples: 0
