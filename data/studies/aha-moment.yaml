# A 135M model has next to no reflection of its own, so two arms are primed with traces that check and correct
# themselves. The plain SFT arm tells the checking apart from the worked solutions.
# It takes 20 minutes on one core with bfloat16. The prediction follows a run with an earlier release.
question: Is the aha moment in the base model already, does RL bring it out, and does it help?
claim: RL makes a model reflect more, whether or not it was primed to.
prediction: RL alone will bring out no reflection. The primed model will check most answers, and RL will not add to that.
expect:
  - {arm: rl, direction: higher, against: untrained, metric: reflection}
  - {arm: primed-then-rl, direction: higher, against: primed, metric: reflection}
metric: reflection
base: quickstart
set:
  max_new_tokens: 64
  checkpoint_every: 8
  sft: {steps: 15, examples_per_step: 12, learning_rate: 5e-5}
  grpo: {steps: 12, prompts_per_step: 8}
  eval: {limit: 80, samples: 3, shots: 0, every: 6}
  reflection.probes: true
arms:
  untrained: {stages: none}
  rl: {stages: grpo}
  plain-sft: {stages: sft, reflection.probes: false}
  primed: {stages: sft, sft.traces: checked}
  primed-then-rl: {stages: sft+grpo, sft.traces: checked}
baseline: untrained
compare: [[primed, plain-sft], [primed-then-rl, primed]]
descriptions:
  untrained: The base model
  rl: GRPO on the base model
  plain-sft: SFT on worked solutions that never check
  primed: SFT on solutions that check and correct themselves
  primed-then-rl: That SFT, and then GRPO
seeds: [0, 1, 2]
