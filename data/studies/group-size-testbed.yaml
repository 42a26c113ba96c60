# Every arm samples 128 responses a step.
# The number of seeds was chosen from the spread of a pilot with the first five.
question: How large must GRPO's groups be?
claim: Groups of two are enough.
paper: arXiv:2510.00977
prediction: For the same number of samples, groups of 2 will be within 5 points of groups of 16.
expect:
  - {arm: groups-of-2, direction: not-lower, against: groups-of-16, metric: pass@1}
  - {arm: groups-of-2, direction: higher, against: step 0, metric: pass@1}
metric: pass@1
base: testbed
set:
  eval: {shots: 0, every: 40}
arms:
  groups-of-16: {grpo: {samples_per_prompt: 16, prompts_per_step: 8}}
  groups-of-2: {grpo: {samples_per_prompt: 2, prompts_per_step: 64}}
descriptions:
  groups-of-16: 16 samples of each of 8 problems in a step
  groups-of-2: 2 samples of each of 64 problems in a step
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
