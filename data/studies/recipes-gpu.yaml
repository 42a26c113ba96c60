# Each run is sized for one 48 GB GPU. Every recipe takes four updates from each rollout.
question: Do Dr. GRPO, DAPO, GSPO or RLOO learn more than GRPO from the same number of steps?
base: qwen2.5-math-1.5b
set:
  prompt.style: boxed
  grpo: {steps: 100, prompts_per_step: 64, minibatches: 4}
  eval: {samples: 8, temperature: 0.6, shots: 0}
arms:
  grpo: {recipe: grpo}
  dr-grpo: {recipe: dr-grpo}
  dapo: {recipe: dapo}
  gspo: {recipe: gspo}
  rloo: {recipe: rloo}
baseline: grpo
in_distribution: [math500]
seeds: [0, 1, 2]
