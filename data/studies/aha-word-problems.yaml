# Nobody knows how much reflection SmolLM2's pretraining put in. One arm therefore puts some in, by the examples in its
# prompt, which are our own. Half of them check their answer, and one of those corrects a slip.
# A run needs up to 12 GB.
question: On real word problems, does RL bring out reflection, and does it keep the reflection that a prompt puts in?
claim: The aha moment predates RL, which amplifies only what is already there.
paper: arXiv:2503.20783 and arXiv:2503.01307
prediction: >
  With the plain prompt the model will not reflect, before RL or after it. After examples that check, it will copy the
  checks, but they will seldom mend an answer. RL will therefore not make them commoner, and a ban will cost nothing.
expect:
  - {arm: examples-that-check, direction: higher, against: step 0, metric: reflection}
  - {arm: plain, direction: same, against: step 0, metric: reflection}
metric: reflection
base: word-problems
set:
  max_new_tokens: 72
  grpo: {steps: 10, prompts_per_step: 32, temperature: 0.7}
  eval: {limit: 200, samples: 1, shots: 0}
  reflection.probes: true
arms:
  plain: {}
  examples-that-check:
    prompt.template: |-
      Question: A farmer has 14 goats and buys 9 more. How many goats does she have now?
      Answer: 14 + 9 = 23. The answer is 23.

      Question: A jar held 52 buttons. After some were used, 37 are left. How many were used?
      Answer: 52 - 37 = 25. Wait, let me check: 25 + 37 = 62, not 52. So 52 - 37 = 15. The answer is 15.

      Question: 45 stamps are shared equally among 5 albums. How many stamps go in each album?
      Answer: 45 / 5 = 9. Wait, let me check: 9 x 5 = 45. The answer is 9.

      Question: A van carries 6 crates with 12 melons in each. How many melons does it carry?
      Answer: 6 x 12 = 72. The answer is 72.

      Question: {question}
      Answer:
descriptions:
  plain: RL with the plain prompt
  examples-that-check: RL with four examples in the prompt, of which two check their answer
seeds: [0, 1, 2]
