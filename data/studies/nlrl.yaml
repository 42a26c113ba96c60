# For the other game, set nlrl.game=frozen-lake. In a step, PPO plays about as many moves as language-mc does.
# The settings were chosen with another seed, in about ten trials of NLRL and five of PPO.
question: Can a critic whose values are written out teach a policy?
claim: Language Monte Carlo and language TD targets give a critic from which a policy can improve.
paper: arXiv:2411.14251
expect:
  - {arm: language-mc, direction: higher, against: step 0, metric: accuracy}
  - {arm: language-td, direction: higher, against: step 0, metric: accuracy}
base: nlrl
arms:
  ppo:
    stages: grpo
    recipe: ppo
    grpo:
      steps: 20
      prompts_per_step: 160
      samples_per_prompt: 8
      minibatches: 32
      learning_rate: 3e-4
      schedule: linear  # At a constant rate, PPO ends by writing words that are no moves on the lake.
  language-mc: {nlrl.estimator: mc}
  language-td: {nlrl.estimator: td}
compare: [[language-td, language-mc]]
descriptions:
  ppo: PPO with a scalar critic
  language-mc: A critic that writes, trained on whole games
  language-td: A critic that writes, trained on one move and its own next assessment
seeds: [0, 1, 2, 3, 4]
