# Dr. GRPO (Liu et al., 2025): advantages are not divided by the deviation, the loss is divided by a fixed length,
# there is no KL term, and a truncated response earns nothing. Full tuning, sized for one 48 GB GPU.
model: Qwen/Qwen2.5-Math-1.5B
device: gpu
max_new_tokens: 3000
data:
  source: math
  levels: 3-5
  max_prompt_tokens: 1024
prompt:
  style: r1
reward:
  extraction: strict
  pay_truncated: false
grpo:
  steps: 200
  learning_rate: 1e-6
  prompts_per_step: 128
  samples_per_prompt: 8
  advantage: centered
  average: fixed
eval:
  sets: [math500, gsm8k, aime24, amc23]
  every: 20
  samples: 4
