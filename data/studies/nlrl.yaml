# For the other game, set nlrl.game=frozen-lake. The arms are untuned, and do not play the same number of moves.
question: Does a critic whose values are written out teach a policy as well as PPO's scalar critic does?
claim: Language Monte Carlo and language TD targets give a critic from which a policy can improve.
paper: arXiv:2411.14251
base: nlrl
arms:
  ppo: {stages: grpo, recipe: ppo, eval.every: 5}
  language-mc: {nlrl.estimator: mc}
  language-td: {nlrl.estimator: td}
compare: [[language-td, language-mc]]
seeds: [0, 1, 2]
