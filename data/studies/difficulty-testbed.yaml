question: Does it matter which difficulty levels RL trains on?
claim: RL gains most from problems whose difficulty suits the model.
paper: arXiv:2503.18892
prediction: Easy problems will teach the least, since a guess is often right there and a check adds little.
metric: pass@1
base: testbed
set:
  eval: {sets: [starts@3-5], shots: 0, every: 40}
arms:
  middle: {data.levels: 3}
  easy: {data.levels: 1-2}
  hard: {data.levels: 5}
in_distribution: [starts@3-5]
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
