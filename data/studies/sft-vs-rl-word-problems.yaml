# MAWPS has answers but no worked solutions, so SFT learns from bare answers or from the model's own right samples.
# The generated stories are out of distribution: the same arithmetic, from another source.
# Three rates were tried for answers and two for samples, where the higher won, so a still higher one may do better. A
# run needs up to 14 GB.
question: On real word problems, does RL generalise where SFT memorises?
claim: SFT memorises and RL generalises.
paper: arXiv:2501.17161
prediction: >
  All three will gain on MAWPS. RL will lead SFT on answers on the stories, since it learns to write an equation first.
  SFT on the model's own samples will lie between them.
expect:
  - {arm: rl, direction: higher, against: sft-on-answers, metric: accuracy, set: stories@1-2}
  - {arm: rl, direction: higher, against: sft-on-own-samples, metric: accuracy, set: stories@1-2}
  - {arm: rl, direction: higher, against: step 0, metric: accuracy, set: stories@1-2}
  - {arm: sft-on-answers, direction: same, against: step 0, metric: accuracy, set: stories@1-2}
base: word-problems
set:
  # SFT draws 320 problems, as RL does. Its learning rate was chosen on 280 of the training problems, with seed 99.
  grpo: {steps: 10, prompts_per_step: 32, temperature: 0.7}
  sft: {steps: 20, examples_per_step: 16, learning_rate: 6e-5}
  eval: {sets: [heldout, stories@1-2], shots: 0, every: 20}
arms:
  untrained: {stages: none}
  sft-on-answers: {stages: sft, sft.traces: answers}
  sft-on-own-samples: {stages: sft, sft.traces: self}
  rl: {stages: grpo}
compare: [[rl, sft-on-answers], [rl, sft-on-own-samples]]
descriptions:
  untrained: The base model
  sft-on-answers: SFT on MAWPS's bare answers
  sft-on-own-samples: SFT on the model's own right samples
  rl: GRPO on the same problems
  stories@1-2: word problems from another source
seeds: [0, 1, 2]
in_distribution: [heldout]
