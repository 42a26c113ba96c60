# Qwen2.5-0.5B with LoRA on GSM8K, for a free Colab's T4 or any card from 8 GB. It aims at an hour, which has not been
# timed: 50 steps of about 40 seconds, reckoned from the T4's bandwidth, and six evaluations.
# Qwen3-0.6B's cache is nine times as large for each token, which would make a T4 sample several times as slowly.
# With LoRA a checkpoint is 0.2 GB, so it can go to a mounted drive every few steps.
model: Qwen/Qwen2.5-0.5B
device: gpu
max_new_tokens: 384
checkpoint_every: 5
lora:
  rank: 32
data:
  source: gsm8k
  max_prompt_tokens: 192
prompt:
  style: boxed
grpo:
  steps: 50
  learning_rate: 4e-5
  warmup_steps: 3
  prompts_per_step: 24
  samples_per_prompt: 8
eval:
  sets: [gsm8k]
  limit: 400
  every: 10
