# Training is on starts of level 3. Level 5 is harder, gaps are another family, and misses are the retained skill.
question: Does RL generalise where SFT memorises, and does it forget less?
claim: SFT memorises and RL generalises, and RL forgets less.
paper: arXiv:2501.17161 and arXiv:2509.04259
prediction: >
  SFT on textbook solutions and RL will both gain in distribution. Only RL will gain on longer chains and on gaps, and
  it will lose less on misses. SFT on the base's own right samples will stay near the base everywhere.
expect:
  - {arm: rl, direction: higher, against: sft, metric: accuracy, set: starts@5}
  - {arm: sft, direction: higher, against: step 0, metric: accuracy, set: heldout}
  - {arm: rl, direction: higher, against: sft, metric: accuracy, set: misses}
  - {arm: rl, direction: higher, against: sft, metric: accuracy, set: gaps@2-4}
  # An RL arm that learnt nothing would also lead SFT there.
  - {arm: rl, direction: higher, against: step 0, metric: accuracy, set: starts@5}
base: testbed
set:
  data: {levels: 3, heldout: 2000}
  # SFT reads 5,120 examples, as RL samples 5,120 responses. Its settings were chosen on the problems of data.seed 99.
  sft: {steps: 160, examples_per_step: 32, learning_rate: 1e-3}
  checkpoint_every: 160
  eval: {sets: [heldout, starts@5, gaps@2-4, misses], samples: 0, shots: 0, every: 160}
arms:
  untrained: {stages: none}
  sft: {stages: sft}
  sft-on-own-samples: {stages: sft, sft: {traces: self, learning_rate: 1e-4}}
  rl: {stages: grpo}
compare: [[rl, sft], [rl, sft-on-own-samples]]
descriptions:
  untrained: The base model
  sft: SFT on textbook solutions of three-step problems
  sft-on-own-samples: SFT on the base model's own right answers to those problems
  rl: GRPO on those problems, with a reward for the right answer
  heldout: the kind trained on
  starts@5: longer problems
  gaps@2-4: another kind of problem
  misses: a skill from pretraining
seeds: [0, 1, 2, 3, 4]
in_distribution: [heldout]
