question: Do responses grow because the loss favours long wrong ones?
claim: Longer answers come from the length bias of GRPO's loss.
paper: arXiv:2503.20783
prediction: Responses will grow without the bias too, since a check pays here, and will end a little longer with it.
expect:
  - {arm: grpo, direction: higher, against: dr-grpo, metric: length}
  - {arm: dr-grpo, direction: same, against: step 0, metric: length, margin: 5}
metric: length
margin: 5
base: testbed
set:
  eval: {samples: 0, shots: 0}
arms:
  dr-grpo: {grpo: {average: fixed, advantage: centered}}
  grpo: {grpo: {average: sequence, advantage: normalized}}
descriptions:
  dr-grpo: Dr. GRPO's loss, which has no length bias
  grpo: The original loss, which favours long wrong answers
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]
