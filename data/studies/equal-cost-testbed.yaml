question: Is an arm that only samples four times as much a better method?
prediction: At equal steps it will win. At equal tokens it will not.
metric: pass@1
base: testbed
set:
  eval: {shots: 0, every: 10, limit: 500}
arms:
  usual: {grpo.prompts_per_step: 4}
  four-times: {grpo.prompts_per_step: 16}
descriptions:
  usual: 8 samples of each of 4 problems in a step
  four-times: 8 samples of each of 16 problems in a step
seeds: [0, 1, 2, 3, 4]
