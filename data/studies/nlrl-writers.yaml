# The writer is the base itself, whose corpus has the control's replies to made-up evidence. Both arms have that base.
# The prediction follows one pilot with another seed, which went from 54% to 94%.
question: Can a language model write the targets of natural-language RL?
claim: A policy improves on the assessments and choices that a model writes, as it does on a program's.
paper: arXiv:2411.14251
prediction: With the model as its writer, the policy will gain over 15 points, and end within 5 of the control.
expect:
  - {arm: model, direction: higher, against: step 0, metric: accuracy}
  - {arm: model, direction: not-lower, against: exact, metric: accuracy}
base: nlrl
set:
  pretrain.corpus: boards-and-writing
arms:
  exact: {}
  model: {nlrl.writer: "zerorl:testbed"}
descriptions:
  exact: A program averages the evidence and chooses the move
  model: The base model does, having been trained to
seeds: [0, 1, 2, 3, 4]
