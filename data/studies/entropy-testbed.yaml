question: Does RL buy accuracy with entropy, and does an entropy bonus buy more?
claim: Entropy collapses in RL, and that bounds the gain.
paper: arXiv:2505.22617
prediction: Entropy will fall as accuracy rises. A bonus will slow the fall without raising greedy accuracy.
expect:
  - {arm: entropy=0, direction: lower, against: step 0, metric: train/entropy}
  - {arm: entropy=0.1, direction: higher, against: entropy=0, metric: accuracy}
base: testbed
set:
  eval: {samples: 0, shots: 0, every: 10}
grid:
  grpo.entropy: [0, 0.01, 0.1]
descriptions:
  entropy=0: GRPO with no entropy bonus
  entropy=0.01: GRPO with a small entropy bonus
  entropy=0.1: GRPO with a bonus ten times as large
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
