# A chat model proposes changes to the testbed's recipe. Each is scored by a short run on validation problems.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
stages: aide
max_new_tokens: 160
prompt: {style: chat, template: "{question}"}
aide:
  recipe: testbed
  fixed: {budget.tokens: 50000, data.heldout: 400}
  space:
    grpo.learning_rate: [0.00003, 0.0001, 0.0003, 0.001]
    grpo.temperature: [0.7, 1.0, 1.3]
    grpo.minibatches: [1, 2, 4]
    grpo.advantage: [normalized, centered]
    grpo.schedule: [constant, linear]
  steps: 9
  drafts: 3
  parallel: 3
