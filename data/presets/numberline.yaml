# CoSo (Feng et al., 2025) on a 256M vision-language model, in a game that only its images tell of.
# A cold start on the expert's games teaches the format, and RL with CoSo's entropy bonus follows.
model: HuggingFaceTB/SmolVLM-256M-Instruct
stages: sft+grpo
max_new_tokens: 28
freeze_embeddings: true
batch_tokens: 1024
prompt:
  style: chat
agent:
  env: numberline
  format: react
  max_turns: 4
  coso: true
reward:
  correct: 10
sft:
  steps: 16
  examples_per_step: 1
  learning_rate: 1e-4
grpo:
  steps: 8
  learning_rate: 1e-5
  entropy: 0.01
  prompts_per_step: 4
  samples_per_prompt: 4
  temperature: 1.0
eval:
  sets: [test]
  samples: 4
