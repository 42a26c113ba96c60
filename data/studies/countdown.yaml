# The budget is what the preset's 100 steps sample.
question: Does RL teach a base model to search and check in Countdown?
claim: RL with a right reward learns Countdown, by searching and checking more.
prediction: >-
  On unseen targets, RL will gain about 20 points, and nearly every greedy response will check its attempts. A random
  reward will gain nothing.
expect:
  - {arm: rl, direction: higher, against: random-reward, metric: accuracy}
  - {arm: rl, direction: higher, against: step 0, metric: accuracy}
  - {arm: rl, direction: higher, against: step 0, metric: reflection}
base: countdown
set:
  budget.tokens: 1000000
arms:
  random-reward: {reward: {correct: 0, random: 1}}
  rl: {}
descriptions:
  random-reward: The same training, with a coin toss for a reward
  rl: A reward for an expression that reaches the target
  heldout: puzzles with unseen targets
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
in_distribution: [heldout]
