question: Does RL learn from its wrong answers, or from its right ones?
claim: Penalising wrong answers alone works.
paper: arXiv:2506.01347
prediction: Either half alone will be behind GRPO, and penalties alone will damage the arithmetic.
expect:
  - {arm: wrong-only, direction: not-lower, against: grpo, metric: pass@1}
  - {arm: wrong-only, direction: higher, against: step 0, metric: pass@1}
metric: pass@1
base: testbed
set:
  eval: {shots: 0, every: 40}
arms:
  grpo: {}
  wrong-only: {grpo.advantage: "claim_plugins:penalise_wrong"}
  right-only: {grpo.advantage: "claim_plugins:reward_right"}
compare: [[wrong-only, right-only]]
descriptions:
  grpo: Advantages relative to the group
  wrong-only: A penalty for wrong answers, and nothing for right ones
  right-only: A reward for right answers, and nothing for wrong ones
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
