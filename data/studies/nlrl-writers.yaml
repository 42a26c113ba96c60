# The budget is enough to check a writer's work against the evidence, and too small to train a player.
# The request is the second of two wordings that were tried.
question: Can a small chat model write the targets of natural-language RL?
base: nlrl
set:
  nlrl: {steps: 4, games: 8, rollouts: 5, assessment_tokens: 48}
arms:
  exact: {}
  360M: {nlrl.writer: HuggingFaceTB/SmolLM2-360M-Instruct}
  1.7B: {nlrl.writer: HuggingFaceTB/SmolLM2-1.7B-Instruct}
seeds: [0]
