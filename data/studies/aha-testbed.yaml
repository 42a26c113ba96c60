# The learning rate was chosen on the common base, from two that were tried.
question: Does the aha moment in RL depend on what pretraining put in?
claim: RL amplifies only the behaviours that pretraining put in.
paper: arXiv:2503.01307
prediction: >
  The base whose corpus never reflects will not learn to, and will gain little. The one that reflects in 30% of its
  solutions will come to check most answers, grow longer and gain 20 points or more, and a ban on the markers will take
  that gain away. The one with 3% will move the same way, but less far.
expect:
  - {arm: common, direction: higher, against: step 0, metric: reflection}
  - {arm: none, direction: same, against: step 0, metric: reflection}
  - {arm: common, direction: higher, against: none, metric: accuracy}
metric: reflection
base: testbed
set:
  eval.shots: 0
  reflection.probes: true
arms:
  none: {pretrain: {verify: 0, backtrack: 0}}
  rare: {pretrain: {verify: 0.01, backtrack: 0.02}}
  common: {pretrain: {verify: 0.1, backtrack: 0.2}}
compare: [[common, rare]]
descriptions:
  none: RL on a base whose pretraining corpus never checks an answer
  rare: RL on a base whose corpus checks in 3% of its solutions
  common: RL on a base whose corpus checks in 30% of its solutions
seeds: [0, 1, 2, 3, 4]
