# Every arm samples the same tokens and chooses its own learning rate. The measure is pass@1 on the hardest problems,
# which the testbed's own recipe leaves near 55%, where greedy accuracy is already over 90%.
# The budget cannot be halved: GRPO's tuned rate is then 2e-4, and its seeds vary by 4 points, too much to detect 3.
# At that budget no arm chose 5e-5 or 4e-4, so this grid lies between them.
question: Which published variant of GRPO learns most from the same sampled tokens?
prediction: >-
  No variant will be best. Those that take several updates from a sample (DAPO, GSPO, CISPO, replay) will lead GRPO,
  by under 10 points. Dr. GRPO, RLOO, MaxRL, MoPPS and the high-entropy tokens will be within 3 points of it, and
  Reinforce-Ada will too.
metric: pass@1
margin: 3
base: testbed
set:
  budget.tokens: 200000
  eval: {shots: 0, every: 20, samples: 2}
tune:
  grpo.learning_rate: [7e-5, 1.4e-4, 2.8e-4]
arms:
  grpo: {}
  dr-grpo: {recipe: dr-grpo}
  dapo: {recipe: dapo}
  gspo: {recipe: gspo}
  rloo: {recipe: rloo}
  cispo: {grpo: {loss: cispo, minibatches: 4, clip_low: 1, clip_high: 4}}
  maxrl: {grpo.advantage: "league_plugins:max_rl"}
  mopps: {grpo.sampler: "league_plugins:Mopps"}
  reinforce-ada: {grpo: {collect: "league_plugins:until_mixed", samples_per_prompt: 4}}
  replay: {grpo: {collect: "league_plugins:Replay", importance_cap: 2}}
  high-entropy: {grpo.loss: "claim_plugins:high_entropy_tokens"}
descriptions:
  grpo: GRPO with a mean over tokens and no KL term
  dr-grpo: No division by the group's deviation or the response's length (arXiv 2503.20783)
  dapo: A higher upper clip, dynamic sampling and a length penalty
  gspo: One probability ratio for each sequence (arXiv 2507.18071)
  rloo: A leave-one-out baseline
  cispo: A clipped importance weight, so that every token keeps its gradient
  maxrl: Advantages divided by the group's mean reward (arXiv 2602.02710)
  mopps: Problems drawn by their estimated pass rate (arXiv 2507.04632)
  reinforce-ada: More samples until a group has mixed rewards (arXiv 2510.04996)
  replay: The last step's mixed groups once more (arXiv 2506.05316)
  high-entropy: The fifth of the tokens with the most entropy (arXiv 2506.01939)
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8]
