question: Does RL solve problems that the base model never would, or only make right answers likelier?
claim: RL raises pass@1, but the base model wins at pass@k.
paper: arXiv:2504.13837
prediction: RL will be far ahead at k = 1, and the base will have caught up by k = 16, since there are few likely answers.
expect:
  - {arm: rl, direction: higher, against: untrained, metric: pass@1}
  - {arm: rl, direction: lower, against: untrained, metric: pass@k}
metric: pass@k
base: testbed
set:
  data.heldout: 600
  eval: {samples: 16, shots: 0, every: 40}
arms:
  untrained: {stages: none}
  rl: {}
descriptions:
  untrained: The base model
  rl: The same after GRPO
seeds: [0, 1, 2, 3, 4]
