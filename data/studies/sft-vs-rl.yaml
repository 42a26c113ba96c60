# Under half an hour on one core with bfloat16. SFT and RL take the same number of steps on the same problems.
# The prediction follows a run with an earlier release.
question: Does RL from a base model generalise better than SFT on worked solutions?
claim: RL gains on harder and on other problems, where SFT does not.
prediction: Both will gain on the kind trained on. On the other two sets this model will stay near zero with either.
expect:
  - {arm: rl, direction: higher, against: sft, metric: accuracy, set: stories@3}
  - {arm: rl, direction: higher, against: sft, metric: accuracy, set: riddles@1}
  - {arm: rl, direction: higher, against: step 0, metric: accuracy, set: stories@3}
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
descriptions:
  untrained: The base model
  few-shot: The base model, after four worked examples
  sft: SFT on worked solutions of one-step stories
  rl: GRPO on those stories, with a reward for the right answer
  sft-then-rl: That SFT, and then that GRPO
  random-reward: The same GRPO, with a coin toss for a reward
  heldout: the kind trained on
  stories@3: stories of more steps
  riddles@1: another kind of problem
seeds: [0, 1, 2]
in_distribution: [heldout]
