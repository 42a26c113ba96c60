# RLVMR's recipe for one 80 GB GPU. It has not been run on one. eval.sets=L2 gives the paper's separate run on unseen kinds.
# Departures: the cold start imitates a scripted expert with tags by rule, and the transcript is a chat that grows.
# To see on a CPU that the parts work together, set model=HuggingFaceTB/SmolLM2-135M-Instruct, freeze_embeddings=true,
# max_new_tokens=48, agent.context_tokens=1024, agent.max_turns=12, agent.parallel=4, agent.list_actions=false, and a
# few small steps of each stage. That model wins no game.
model: Qwen/Qwen2.5-1.5B-Instruct
device: gpu
stages: sft+grpo
max_new_tokens: 1024
batch_tokens: 12288
prompt:
  style: chat
agent:
  env: scienceworld
  method: rlvmr
  max_turns: 30
  context_tokens: 6000
  parallel: 16  # a Java machine each, of up to 1.6 GB
reward:
  correct: 10
sft:
  steps: 63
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
