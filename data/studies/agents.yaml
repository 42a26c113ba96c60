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
seeds: [0, 1, 2]
