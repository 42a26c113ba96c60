# Every arm draws the same 120 training problems.
# SFT's settings are the second that were tried, and were checked on training problems. Distillation has RL's, untuned.
# The teacher needs 18 GB in float32.
question: Does a small model learn more from a teacher's solutions, from its probabilities, or from rewards alone?
prediction: Both ways of learning from the teacher will be ahead of RL, by less than 10 points.
base: teacher
set: {sft.steps: 10, grpo.steps: 10}
arms:
  rl: {stages: grpo}
  sft:
    sft: {teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct, steps: 60, examples_per_step: 2, learning_rate: 1e-4}
  distilled:
    stages: grpo
    grpo: {loss: distill, samples_per_prompt: 2}
    distill.teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct
compare: [[distilled, sft]]
descriptions:
  rl: GRPO, with no teacher
  sft: SFT on the teacher's right solutions
  distilled: On-policy distillation from the teacher's probabilities
seeds: [0, 1, 2]
