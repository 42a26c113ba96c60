# RLVMR's recipe for one 80 GB GPU. It has not been run on one. eval.sets=L2 gives the paper's separate run on unseen kinds.
# Departures: the cold start imitates a scripted expert with tags by rule, and the transcript is a chat that grows.
model: Qwen/Qwen2.5-1.5B-Instruct
device: gpu
stages: sft+grpo
max_new_tokens: 1024
batch_tokens: 12288
prompt:
  style: chat
agent:
  env: alfworld
  method: rlvmr
  max_turns: 30
  context_tokens: 6000
  list_actions: true
  parallel: 64
reward:
  correct: 10
sft:
  steps: 400  # with list_actions a turn is an example, and this is about five epochs
  examples_per_step: 16
  learning_rate: 1e-5
grpo:
  steps: 100
  learning_rate: 1e-6
  prompts_per_step: 16
  samples_per_prompt: 8
  kl: 0.01
eval:
  sets: [L0, L1]
  limit: 128
  every: 20
  temperature: 0.4
