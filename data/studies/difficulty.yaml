# About half an hour on two CPU cores. Every arm is scored on the same held-out stories of all five levels.
question: Does it matter which difficulty levels RL trains on?
base: quickstart
set:
  checkpoint_every: 6
  data: {levels: all, size: 500, heldout: 200}
  grpo: {steps: 12}
  eval: {sets: [stories], samples: 0, shots: 0, every: 6}
arms:
  all: {}
  easy: {data.levels: 1-2}
  levels-3-5: {data.levels: 3-5}
  pass-rate: {data.pass_rate: [0.1, 0.9]}
  untrained: {stages: none}
baseline: all
compare: [[easy, levels-3-5]]
in_distribution: [stories]
descriptions:
  all: RL on all five levels
  easy: RL on levels 1 and 2
  levels-3-5: RL on levels 3 to 5
  pass-rate: RL on the problems that the model solves 10% to 90% of the time
  untrained: The base model
seeds: [0, 1, 2]
