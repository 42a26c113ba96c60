# With --set 'tune={}', each arm keeps its own learning rate.
question: Is an arm that only doubles a learning rate that is too low a better method?
claim: The arm with the doubled rate learns more.
prediction: Untuned, it will win. Tuned, both arms will choose the same rate, and the claim will not hold.
expect:
  - {arm: doubled, direction: higher, metric: pass@1}
metric: pass@1
base: testbed
set:
  grpo: {prompts_per_step: 8, steps: 30}
  eval: {shots: 0, every: 30, limit: 500}
arms:
  low: {grpo.learning_rate: 3e-5}
  doubled: {grpo.learning_rate: 6e-5}
tune:
  grpo.learning_rate: [3e-5, 6e-5, 1.2e-4, 2.4e-4]
descriptions:
  low: GRPO, which as written has a rate of 3e-5
  doubled: The same, with 6e-5
seeds: [0, 1, 2, 3, 4]
