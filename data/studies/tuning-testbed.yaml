# With --set 'tune={}', each arm keeps its own learning rate. This is the second design. The first had 30 steps of half
# the batch, at 3e-5 and 6e-5, and could not tell the untuned arms apart: +2.1 points (-1.6 to +5.9).
question: Is an arm that only doubles a learning rate that is too low a better method?
claim: The arm with the doubled rate learns more.
prediction: Untuned, it will win. Tuned, both arms will choose the same rate, and the claim will not hold.
expect:
  - {arm: doubled, direction: higher, metric: pass@1}
metric: pass@1
base: testbed
set:
  budget.tokens: 180000
  eval: {shots: 0, every: 100, limit: 500}
arms:
  low: {grpo.learning_rate: 4e-5}
  doubled: {grpo.learning_rate: 8e-5}
tune:
  grpo.learning_rate: [4e-5, 8e-5, 1.6e-4]
descriptions:
  low: GRPO, written with a rate of 4e-5
  doubled: The same, written with 8e-5
seeds: [0, 1, 2, 3, 4]
