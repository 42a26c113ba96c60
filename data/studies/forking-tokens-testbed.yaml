# The budget is what the preset's 40 steps sample.
question: Which tokens carry the learning?
claim: The fifth of the tokens with the most entropy carries the learning.
paper: arXiv:2506.01939
prediction: The high-entropy fifth will do as well as all tokens, and the rest will gain next to nothing.
expect:
  - {arm: high-entropy, direction: not-lower, against: all-tokens, metric: pass@1}
  - {arm: high-entropy, direction: higher, against: step 0, metric: pass@1}
  - {arm: low-entropy, direction: lower, against: all-tokens, metric: pass@1}
metric: pass@1
base: testbed
set:
  budget.tokens: 250000
  eval: {shots: 0, every: 200}
arms:
  all-tokens: {}
  high-entropy: {grpo.loss: "claim_plugins:high_entropy_tokens"}
  low-entropy: {grpo.loss: "claim_plugins:low_entropy_tokens"}
descriptions:
  all-tokens: GRPO on every token
  high-entropy: GRPO on the fifth of the tokens with the most entropy
  low-entropy: GRPO on the other four fifths
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
