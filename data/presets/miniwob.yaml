# A 135M base model learns to use web pages on a CPU: a short cold start on the expert's episodes, then RL.
model: HuggingFaceTB/SmolLM2-135M
stages: sft+grpo
max_new_tokens: 32
freeze_embeddings: true
batch_tokens: 1024
checkpoint_every: 2
agent:
  env: miniwob
  format: react
  max_turns: 5
  parallel: 8
miniwob:
  tasks: [click-button, click-link, click-option, choose-list, enter-password, focus-text-2, login-user]
reward:
  correct: 10
sft:
  steps: 20
  examples_per_step: 1
  learning_rate: 1e-4
grpo:
  steps: 16
  learning_rate: 1e-5
  minibatches: 2
  prompts_per_step: 7
  samples_per_prompt: 8
  temperature: 0.8
eval:
  sets: [test]
  limit: 350
  samples: 0
