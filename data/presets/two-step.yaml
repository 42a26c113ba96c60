# A 135M base model on two-step word problems, where there is something to search.
model: HuggingFaceTB/SmolLM2-135M
max_new_tokens: 40
freeze_embeddings: true
data:
  source: stories
  levels: 3
  heldout: 100
prompt:
  style: plain
  shots: 2
  stop: ["\n"]
grpo:
  steps: 15
  learning_rate: 1.2e-5
  schedule: linear
  prompts_per_step: 8
  samples_per_prompt: 8
  temperature: 0.7
eval:
  samples: 0
  shots: 0
  temperature: 0.7
search:
  strategies: [vote, best_of_n, beam, graph, dfsdt, mcts, q_star]
  budgets: [80, 160, 320]
  step_ends: "."
