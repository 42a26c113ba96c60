# Each run is sized for one 48 GB GPU. SFT and RL take the same number of steps on the same problems.
question: Does RL from a base model generalise to AIME where SFT on MATH's solutions does not?
claim: SFT memorises and RL generalises.
expect:
  - {arm: rl, direction: higher, against: sft, metric: accuracy, set: aime24}
  - {arm: rl, direction: higher, against: step 0, metric: accuracy, set: aime24}
base: qwen2.5-math-1.5b
set:
  prompt.style: boxed
  sft: {steps: 100, examples_per_step: 64, learning_rate: 1e-5}
  grpo: {steps: 100, prompts_per_step: 64, learning_rate: 2e-6}
  eval: {samples: 8, temperature: 0.6, shots: 0}
  max_new_tokens: 2048
arms:
  untrained: {stages: none}
  few-shot: {stages: none, prompt.shots: 4, data.max_prompt_tokens: 2048}
  sft: {stages: sft}
  rl: {stages: grpo}
  sft-then-rl: {stages: sft+grpo}
  random-reward: {stages: grpo, reward: {correct: 0, random: 1}}
baseline: untrained
compare: [[rl, sft], [rl, few-shot]]
in_distribution: [math500]
seeds: [0, 1, 2]
