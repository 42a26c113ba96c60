# A 135M base model learns to use web pages on a CPU. The expert shows it two of the pages, and RL must find the other six.
# The pages and settings were chosen in three trials on the validation seeds. In those, forms with two fields were never
# won.
model: HuggingFaceTB/SmolLM2-135M
stages: sft+grpo
max_new_tokens: 24
freeze_embeddings: true
batch_tokens: 1024
checkpoint_every: 4
agent:
  env: miniwob
  format: react
  max_turns: 3
  parallel: 8
  demonstrated: [click-button, enter-text]
miniwob:
  tasks: [click-button, click-button-sequence, click-collapsible, click-dialog, click-dialog-2, click-tab, enter-text,
          focus-text-2]
reward:
  correct: 10
sft:
  steps: 12
  examples_per_step: 1
  learning_rate: 1e-4
grpo:
  steps: 16
  learning_rate: 2e-5
  minibatches: 2
  prompts_per_step: 8
  samples_per_prompt: 8
  temperature: 1.0
eval:
  sets: [test]
  limit: 240
  every: 16
  samples: 0
