# A 135M base model on two-step word problems, where there is something to search.
# The settings and the verifier's features were chosen with data.seed=99 and another seed.
model: HuggingFaceTB/SmolLM2-135M
stages: sft+grpo  # untrained, it is right too seldom for RL alone
max_new_tokens: 40
freeze_embeddings: true
data:
  source: stories
  levels: 3
  heldout: 64
prompt:
  style: plain
  stop: ["\n"]
sft:
  steps: 12
  examples_per_step: 8
  learning_rate: 5e-5
grpo:
  steps: 8
  learning_rate: 1e-5
  schedule: linear
  prompts_per_step: 8
  samples_per_prompt: 6
  temperature: 0.7
eval:
  samples: 0
  shots: 0
search:
  strategies: [vote, best_of_n, beam, graph, dfsdt, mcts, q_star]
  budgets: [60, 120, 240]
  step_ends: "."
verifier:
  problems: 160
