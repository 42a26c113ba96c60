# Both of the small model's learning rates were chosen on the problems of data.seed 99.
# The small model's RL was given 120 steps after its result with 40, which was 61.5%, had been seen.
question: Does a small model gain more from a larger one's RL than from its own?
claim: Distilling an RL-trained model into a smaller one beats RL on the smaller one.
paper: arXiv:2501.12948
prediction: The distilled model will be ahead, since it gets practice in arithmetic as well as the habit of checking.
expect:
  - {arm: small-distilled, direction: higher, against: small-rl, metric: accuracy}
base: testbed
set:
  data.heldout: 2000
  checkpoint_every: 160
  eval: {samples: 0, shots: 0, every: 160}
arms:
  small: {pretrain.width: 96, stages: none}
  # This many steps take about as long as the distillation does. After 40, the small model is still learning to check.
  small-rl: {pretrain.width: 96, grpo.steps: 120}
  small-distilled:
    pretrain.width: 96
    stages: sft
    sft: {traces: teacher, teacher: "arm:large-rl", steps: 160, examples_per_step: 32, samples: 1, learning_rate: 1e-3}
  large-rl: {}
compare: [[small-distilled, small-rl]]
descriptions:
  small: A base of half the width, untrained
  small-rl: That base after its own RL
  small-distilled: That base after SFT on the large model's right samples, for about the same time
  large-rl: The base of full width after RL, which is the teacher
seeds: [0, 1, 2, 3, 4]
