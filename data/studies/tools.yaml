# Each arm's prompt has one worked example: with a call in one arm, and without in the other.
question: Does a Python tool let RL solve arithmetic that is too large for the model?
prediction: With the tool, RL will pass 80%. Without it, RL will stay under 20%.
base: tools
arms:
  no-tool: {tools: [], prompt.shots: 1}
  python: {}
descriptions:
  no-tool: RL with no tool
  python: RL with a Python tool
seeds: [0, 1, 2]
