# Each seed's three RL arms go on from that seed's one cold start.
question: Does RL improve a cold-started agent, and do rewards for its reasoning add anything?
base: household
arms:
  cold-start: {stages: sft}
  grpo: {agent.method: grpo}
  gigpo: {agent.method: gigpo}
  rlvmr: {agent.method: rlvmr}
baseline: cold-start
compare: [[gigpo, grpo], [rlvmr, grpo]]
in_distribution: [L0]
descriptions:
  cold-start: SFT on an expert's games
  grpo: That, and then RL with one advantage for a whole episode
  gigpo: As grpo, with a further advantage among the turns from the same state
  rlvmr: As grpo, with a further advantage for each turn's reasoning tag
  L0: the kinds of task trained on
  L1: unseen furniture
  L2: unseen kinds of task
seeds: [0, 1, 2]
