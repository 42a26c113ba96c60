# Each run is sized for one 80 GB GPU. Llama is gated: accept its licence on the hub and log in first.
question: Does Llama gain less from RL than a Qwen base model of its size?
base: qwen2.5-0.5b
set:
  eval: {samples: 8, temperature: 0.6, shots: 0}
  grpo: {steps: 100, prompts_per_step: 64, learning_rate: 1e-6}
arms:
  qwen: {stages: none, model: Qwen/Qwen2.5-3B}
  qwen-rl: {stages: grpo, model: Qwen/Qwen2.5-3B}
  llama: {stages: none, model: meta-llama/Llama-3.2-3B}
  llama-rl: {stages: grpo, model: meta-llama/Llama-3.2-3B}
baseline: qwen
compare: [[llama-rl, llama], [llama-rl, qwen-rl]]
in_distribution: [math500]
seeds: [0, 1, 2]
