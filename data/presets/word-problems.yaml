# A 360M base model learns real word problems (MAWPS; Koncel-Kedziorski et al., 2016) by RL alone, on two CPU cores.
# For a file of your own, set data.source to its path.
#
# The recipe adds one step to the best of three that were scored on 240 training problems that no step drew, with seed
# 4177, from an untrained 26.3%. 32 problems at 0.7 and 2e-5 fell to 21.2% in 3 steps; 32 at 0.5 and 6e-6, with Adam's
# betas at 0.5 and 0.99, reached 32.5% in 10; and 80 at 0.6 and 2e-5 reached 41.2% in 7.
#
# The few-shot baseline with equations is this preset with stages=none and this prompt.template, which is our own:
#
#   Question: A farmer has 14 goats and buys 9 more. How many goats does she have now?
#   Answer: 14 + 9 = 23
#
#   Question: A jar held 52 buttons. After some were used, 37 are left. How many were used?
#   Answer: 52 - 37 = 15
#
#   Question: A van carries 6 crates with 12 melons in each. How many melons does it carry?
#   Answer: 6 x 12 = 72
#
#   Question: 45 stamps are shared equally among 5 albums. How many stamps go in each album?
#   Answer: 45 / 5 = 9
#
#   Question: {question}
#   Answer:
model: HuggingFaceTB/SmolLM2-360M
max_new_tokens: 48
freeze_embeddings: true
data:
  source: mawps
  heldout: 350
prompt:
  style: plain
  stop: ["\n"]
grpo:
  steps: 8
  learning_rate: 2e-5
  schedule: linear
  # The first few steps decide between equations and bare answers. With 32 problems, noise can choose the latter.
  prompts_per_step: 80
  samples_per_prompt: 8
  temperature: 0.6
eval:
  samples: 0
