question: Does RL need to know the right answers?
claim: Random or format rewards also help, and a majority vote can replace the labels.
paper: arXiv:2506.10947 and arXiv:2504.16084
prediction: Random and format rewards will not help. The vote will help, but less than the labels do.
metric: pass@1
base: testbed
set:
  eval: {shots: 0, every: 40}
arms:
  untrained: {stages: none}
  correct: {}
  random: {reward: {correct: 0, random: 1}}
  format: {reward: {correct: 0, format: 1}}
  majority: {reward: {correct: 0, majority: 1}}
compare: [[majority, correct]]
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
