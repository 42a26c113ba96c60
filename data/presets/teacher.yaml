# A 135M base model imitates the right solutions of a 1.7B teacher. The grpo settings are the quickstart's.
model: HuggingFaceTB/SmolLM2-135M
stages: sft
max_new_tokens: 128
freeze_embeddings: true
data:
  source: stories
  levels: 1-2
  heldout: 200
prompt:
  stop: ["\n"]
sft:
  traces: teacher
  teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct
  # After 10 large updates at 3e-5, the student has learnt to number its steps, and not yet to stop.
  steps: 60
  examples_per_step: 2
  learning_rate: 1e-4
  samples: 1
grpo:
  steps: 20
  learning_rate: 1.2e-5
  schedule: linear
  prompts_per_step: 12
  samples_per_prompt: 8
  temperature: 0.7
eval:
  every: 20
  samples: 0
