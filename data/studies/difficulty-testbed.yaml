question: Does it matter which difficulty levels RL trains on?
claim: RL gains most from problems whose difficulty suits the model.
paper: arXiv:2503.18892
prediction: Easy problems will teach the least, since a guess is often right there and a check adds little.
expect:
  - {arm: middle, direction: higher, against: hard, metric: pass@1}
  - {arm: middle, direction: higher, against: easy, metric: pass@1}
metric: pass@1
base: testbed
set:
  eval: {sets: [starts@3-5], shots: 0, every: 40}
arms:
  middle: {data.levels: 3}
  easy: {data.levels: 1-2}
  hard: {data.levels: 5}
in_distribution: [starts@3-5]
descriptions:
  middle: RL on problems of three steps
  easy: RL on problems of one or two steps
  hard: RL on problems of five steps
  starts@3-5: problems of three to five steps
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
