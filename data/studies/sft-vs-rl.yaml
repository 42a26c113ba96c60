# About an hour on two CPU cores. SFT and RL take the same number of steps on the same problems.
question: Does RL from a base model generalise better than SFT on worked solutions?
base: quickstart
set:
  checkpoint_every: 8
  sft: {steps: 15, examples_per_step: 12, learning_rate: 5e-5}
  grpo: {steps: 15}
  eval: {sets: [heldout, stories@3, riddles@1], limit: 100, samples: 4, shots: 0, every: 5}
arms:
  untrained: {stages: none}
  few-shot: {stages: none, prompt.shots: 4}
  sft: {stages: sft}
  rl: {stages: grpo}
  sft-then-rl: {stages: sft+grpo}
  random-reward: {stages: grpo, reward: {correct: 0, random: 1}}
baseline: untrained
compare: [[rl, sft], [rl, few-shot]]
seeds: [0, 1, 2]
in_distribution: [heldout]
