question: Is it better to train, or to think longer?
base: two-step
arms:
  untrained: {stages: none}
  trained: {stages: sft+grpo}
seeds: [0, 1, 2]
