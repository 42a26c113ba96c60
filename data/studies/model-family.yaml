# For a CPU with 16 GB of memory and several hours. The models differ in size as well as in family.
question: Does a Qwen base model gain more from RL than one of Llama's architecture?
base: quickstart
set:
  grpo: {steps: 15}
  eval: {sets: [heldout, stories@3], limit: 100, samples: 4, shots: 0, every: 5}
arms:
  smollm: {stages: none}
  smollm-rl: {stages: grpo}
  qwen: {stages: none, model: Qwen/Qwen2.5-0.5B}
  qwen-rl: {stages: grpo, model: Qwen/Qwen2.5-0.5B, grpo.learning_rate: 4e-6}
baseline: smollm
compare: [[qwen-rl, qwen], [qwen-rl, smollm-rl]]
seeds: [0, 1, 2]
in_distribution: [heldout]
