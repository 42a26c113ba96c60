# A 256M vision-language model uses web pages by the mouse. It sees each page's goal and screenshot, and no elements.
# It learns from the expert's games. For RL after that, set stages=sft+grpo.
model: HuggingFaceTB/SmolVLM-256M-Instruct
stages: sft
max_new_tokens: 28
freeze_embeddings: true
batch_tokens: 1024
prompt:
  style: chat
agent:
  env: miniwob
  format: react
  max_turns: 2
  parallel: 8
miniwob:
  tasks: [click-button, click-button-sequence, click-dialog, click-dialog-2, click-link, click-tab]
  observe: screenshot
  act: mouse
sft:
  steps: 100
  examples_per_step: 4
  learning_rate: 1e-4
eval:
  sets: [test]
  limit: 120
  every: 100
  samples: 0
