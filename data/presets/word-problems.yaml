# A 360M base model learns real word problems (MAWPS; Koncel-Kedziorski et al., 2016) by RL alone, on two CPU cores.
# For a file of your own, set data.source to its path. docs/results.md says how the recipe was chosen.
model: HuggingFaceTB/SmolLM2-360M
max_new_tokens: 48
freeze_embeddings: true
data:
  source: mawps
  heldout: 350
prompt:
  style: plain
  stop: ["\n"]
grpo:
  steps: 8
  learning_rate: 2e-5
  schedule: linear
  # The first few steps decide between equations and bare answers. With 32 problems, noise can choose the latter.
  prompts_per_step: 80
  samples_per_prompt: 8
  temperature: 0.6
eval:
  samples: 0
