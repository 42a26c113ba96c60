question: What does vertical-and-slash attention save and cost on prompts of 16,000 tokens?
base: passkey
set:
  model: HuggingFaceTB/SmolLM2-135M
  context: {factor: 2, method: yarn}
  data.heldout: 10
  eval.sets: ["passkey:16000"]
arms:
  dense: {}
  sparse: {context.sparse: true}
seeds: [0]
