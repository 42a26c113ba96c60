# Each run is sized for one 48 GB GPU. A probe doubles a response, so the limit is under half the model's context.
question: Is the aha moment in the base model already, does RL bring it out, and does it help?
claim: RL makes a base model reflect more.
expect:
  - {arm: rl, direction: higher, against: untrained, metric: reflection}
metric: reflection
base: qwen2.5-math-1.5b
set:
  max_new_tokens: 1536
  data.max_prompt_tokens: 512
  sft: {steps: 50, examples_per_step: 32, learning_rate: 1e-5}
  grpo: {steps: 100, prompts_per_step: 64, learning_rate: 2e-6}
  eval: {sets: [math500, amc23], samples: 8, temperature: 0.6, shots: 0}
  reflection.probes: true
arms:
  untrained: {stages: none}
  rl: {stages: grpo}
  primed: {stages: sft, sft.traces: checked}
  primed-then-rl: {stages: sft+grpo, sft.traces: checked}
  distilled: {stages: sft, sft: {traces: teacher, teacher: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B}}
baseline: untrained
compare: [[primed-then-rl, primed], [primed-then-rl, rl]]
in_distribution: [math500]
seeds: [0, 1, 2]
