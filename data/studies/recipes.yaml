# For a CPU. Every recipe takes four updates from each rollout, so that clipping acts and none gets more than another.
question: Do Dr. GRPO, DAPO, GSPO or RLOO learn more than GRPO from the same number of steps?
base: quickstart
set:
  grpo: {steps: 15, minibatches: 4, learning_rate: 5e-6}
  eval: {sets: [heldout, stories@3], limit: 100, samples: 4, shots: 0, every: 5}
arms:
  grpo: {recipe: grpo}
  dr-grpo: {recipe: dr-grpo}
  dapo: {recipe: dapo}
  gspo: {recipe: gspo}
  rloo: {recipe: rloo}
baseline: grpo
seeds: [0, 1, 2]
in_distribution: [heldout]
