question: Does RL need to know the right answers?
claim: Random or format rewards also help, and a majority vote can replace the labels.
paper: arXiv:2506.10947 and arXiv:2504.16084
prediction: Random and format rewards will not help. The vote will help, but less than the labels do.
expect:
  - {arm: random, direction: higher, against: untrained, metric: pass@1}
  - {arm: format, direction: higher, against: untrained, metric: pass@1}
  - {arm: majority, direction: not-lower, against: correct, metric: pass@1}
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
descriptions:
  untrained: The base model
  correct: RL with a reward for the right answer
  random: RL with a coin toss for a reward
  format: RL with a reward for the format alone
  majority: RL with a reward for giving the group's commonest answer
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
