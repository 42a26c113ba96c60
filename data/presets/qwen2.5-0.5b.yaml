# Full tuning of Qwen2.5-0.5B, sized for one 24 GB GPU. Levels 1-4 and the question/answer prompt follow
# SimpleRL-Zoo's choice for this model; the batch and the length limit are far smaller than its.
model: Qwen/Qwen2.5-0.5B
device: gpu
max_new_tokens: 1024
checkpoint_every: 20
data:
  source: math
  levels: 1-4
  max_prompt_tokens: 512
prompt:
  style: plain
  template: "Question:\n{question}\nAnswer:\nLet's think step by step.\n"
grpo:
  steps: 200
  learning_rate: 2e-6
  warmup_steps: 10
  prompts_per_step: 32
  samples_per_prompt: 8
eval:
  sets: [math500, gsm8k, aime24, amc23]
  every: 20
