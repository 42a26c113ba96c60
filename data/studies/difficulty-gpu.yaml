# Each run is sized for one 48 GB GPU.
question: Does filtering MATH to levels 3-5 matter for RL?
base: qwen2.5-math-1.5b
set:
  prompt.style: boxed
  data.levels: all
  grpo: {steps: 100, prompts_per_step: 64, learning_rate: 2e-6}
  eval: {samples: 8, temperature: 0.6, shots: 0}
arms:
  all: {}
  easy: {data.levels: 1-2}
  levels-3-5: {data.levels: 3-5}
  pass-rate: {data.pass_rate: [0.1, 0.9]}
  untrained: {stages: none}
baseline: all
compare: [[easy, levels-3-5]]
in_distribution: [math500]
seeds: [0, 1, 2]
