# SimpleRL-Zoo's recipe (Zeng et al., 2025) on MATH levels 3-5, sized for one 80 GB GPU. Two departures:
# - It tunes every weight at 5e-7 on 16 GPUs. That needs over 130 GB, so this uses LoRA at a higher rate.
#   With the memory, set lora.rank=0 and grpo.learning_rate=5e-7.
# - Responses end at 3,000 tokens, not 8,192, to stay inside the model's 4,096-token context.
model: Qwen/Qwen2.5-Math-7B
device: gpu
max_new_tokens: 3000
checkpoint_every: 1
lora:
  rank: 64
  alpha: 64
data:
  source: math
  levels: 3-5
  max_prompt_tokens: 1024
prompt:
  style: chat
grpo:
  steps: 100
  learning_rate: 1e-5
  prompts_per_step: 1024
  samples_per_prompt: 8
  minibatches: 4
  average: token
  kl: 1e-4
  entropy: 1e-3
eval:
  sets: [math500, gsm8k, aime24, amc23]
  every: 5
  samples: 4
