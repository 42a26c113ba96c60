# Full tuning of Qwen3-1.7B-Base on MATH levels 3-5, sized for one 48 GB GPU. The settings are carried over from the
# Qwen2.5 preset of about its size, and have not been tuned for this model.
model: Qwen/Qwen3-1.7B-Base
device: gpu
max_new_tokens: 2048
checkpoint_every: 20
data:
  source: math
  levels: 3-5
  max_prompt_tokens: 512
prompt:
  style: boxed
grpo:
  steps: 200
  learning_rate: 1e-6
  warmup_steps: 10
  prompts_per_step: 64
  samples_per_prompt: 8
eval:
  sets: [math500, gsm8k, aime24, amc23]
  every: 20
