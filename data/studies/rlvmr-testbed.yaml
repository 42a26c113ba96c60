# RL never meets L1's furniture or L2's kinds of task. The base model's corpus has them all.
# Three seeds were added after the first five had been seen, which could detect only 15 points on L2.
question: Do rewards for an agent's reasoning tags help it on kinds of task that RL did not train on?
claim: RLVMR generalises to unseen kinds of task better than GRPO and GiGPO, with fewer invalid and repeated actions.
paper: arXiv:2507.22844
prediction: On L2, RLVMR will be within 10 points of GRPO.
expect:
  - {arm: rlvmr, direction: higher, against: grpo, metric: pass@1, set: L2}
  - {arm: rlvmr, direction: higher, against: gigpo, metric: pass@1, set: L2}
metric: pass@1
base: household-testbed
arms:
  grpo: {agent.method: grpo}
  gigpo: {agent.method: gigpo}
  rlvmr: {agent.method: rlvmr}
compare: [[rlvmr, gigpo]]
in_distribution: [L0]
descriptions:
  grpo: One advantage for a whole episode
  gigpo: That, and one for each turn among the turns from the same state
  rlvmr: That, and one for each turn's reasoning tag
  L0: the kinds of task trained on
  L1: unseen furniture
  L2: unseen kinds of task
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
