# The study of the Colab notebook. Each seed aims at a little over an hour on a T4.
question: Does RL make Qwen2.5-0.5B reflect more, and does the reflection help?
claim: RL makes a base model reflect more.
expect:
  - {arm: rl, direction: higher, against: untrained, metric: reflection}
metric: reflection
base: qwen-t4
set:
  eval.shots: 0
  reflection.probes: true
arms:
  untrained: {stages: none}
  rl: {}
descriptions:
  untrained: The base model
  rl: GRPO with LoRA on GSM8K, rewarded only for a right final answer
seeds: [0, 1, 2]
