question: Does RL buy accuracy with entropy, and does an entropy bonus buy more?
claim: Entropy collapses in RL, and that bounds the gain.
paper: arXiv:2505.22617
prediction: Entropy will fall as accuracy rises. A bonus will slow the fall without raising greedy accuracy.
base: testbed
set:
  eval: {samples: 0, shots: 0, every: 10}
grid:
  grpo.entropy: [0, 0.01, 0.1]
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
