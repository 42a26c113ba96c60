question: Does RL bring out an aha moment that pretraining did not put in, and is reflection what the gain rests on?
claim: RL amplifies only the behaviours that pretraining put in.
paper: arXiv:2503.01307
prediction: >
  The base whose corpus never reflects will not learn to, and will gain little. The one that reflects in 30% of its
  solutions will come to check most answers, grow longer and gain 20 points or more, and a ban on the markers will take
  that gain away. The one with 3% will move the same way, but less far.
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
seeds: [0, 1, 2, 3, 4]
