# Full tuning of Qwen3-0.6B-Base on MATH levels 1-4, sized for one 24 GB GPU. The settings are carried over from the
# Qwen2.5 preset of about its size, and have not been tuned for this model.
model: Qwen/Qwen3-0.6B-Base
device: gpu
max_new_tokens: 1024
checkpoint_every: 20
data:
  source: math
  levels: 1-4
  max_prompt_tokens: 512
prompt:
  style: boxed
grpo:
  steps: 200
  learning_rate: 2e-6
  warmup_steps: 10
  prompts_per_step: 32
  samples_per_prompt: 8
eval:
  sets: [math500, gsm8k, aime24, amc23]
  every: 20
