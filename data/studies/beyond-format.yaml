# The examples are our own. The recipe is the best of five that were tried on 147 validation problems, with one seed. The
# best prompt scores 45% there, and so many steps gave:
#
#   52%  30  this recipe
#   51%  12  the same without stories
#   50%  48  MAWPS alone, after eight equations. Few of its problems take two steps, so it learns to stop after one
#   42%   8  the worded examples, whose steps take four times as long
#   18%      SmolLM2-135M, which cannot do the sums
question: Does RL teach a public base model more than the best prompt can?
claim: RL beats the best few-shot prompt on word problems whose wording it has not seen.
prediction: RL will lead by about 7 points on MAWPS, and by less on SVAMP.
expect:
  - {arm: rl, direction: higher, against: best-prompt, metric: accuracy, set: heldout}
  - {arm: rl, direction: higher, against: best-prompt, metric: accuracy, set: svamp}
base: word-problems
set:
  data.drop_templates: true
  eval: {sets: [heldout, svamp], limit: 500, shots: 0, every: 30}
arms:
  best-prompt:
    stages: none
    tune:
      prompt.template:
        - |-
          Question: A farmer has 14 goats and buys 9 more. How many goats does she have now?
          Answer: 14 + 9 = 23

          Question: A jar held 52 buttons. After some were used, 37 are left. How many were used?
          Answer: 52 - 37 = 15

          Question: A van carries 6 crates with 12 melons in each. How many melons does it carry?
          Answer: 6 x 12 = 72

          Question: 45 stamps are shared equally among 5 albums. How many stamps go in each album?
          Answer: 45 / 5 = 9

          Question: {question}
          Answer:
        - |-
          Question: A farmer has 14 goats and buys 9 more. How many goats does she have now?
          Answer: 14 + 9 = 23

          Question: A jar held 52 buttons. After some were used, 37 are left. How many were used?
          Answer: 52 - 37 = 15

          Question: A van carries 6 crates with 12 melons in each. How many melons does it carry?
          Answer: 6 x 12 = 72

          Question: 45 stamps are shared equally among 5 albums. How many stamps go in each album?
          Answer: 45 / 5 = 9

          Question: A ferry had 28 passengers. At the pier 11 got off and 7 got on. How many are aboard now?
          Answer: 28 - 11 = 17. 17 + 7 = 24

          Question: A heron is 95 cm tall and a goose is 68 cm tall. How much taller is the heron?
          Answer: 95 - 68 = 27

          Question: A potter made 15 mugs, but 3 cracked. She sold the rest for 4 dollars each. How much did she earn?
          Answer: 15 - 3 = 12. 12 x 4 = 48

          Question: A library lent out 26 atlases and still has 31. How many did it have at first?
          Answer: 26 + 31 = 57

          Question: {question}
          Answer:
        - |-
          Question: A farmer has 14 goats and buys 9 more. How many goats does she have now?
          Answer: She had 14 goats and gets 9 more, so she has 14 + 9 = 23 goats.

          Question: A jar held 52 buttons. After some were used, 37 are left. How many were used?
          Answer: There were 52 buttons and 37 are left, so 52 - 37 = 15 were used.

          Question: A van carries 6 crates with 12 melons in each. How many melons does it carry?
          Answer: Each of the 6 crates holds 12 melons, so it carries 6 x 12 = 72 melons.

          Question: 45 stamps are shared equally among 5 albums. How many stamps go in each album?
          Answer: The 45 stamps go into 5 equal parts, so each album gets 45 / 5 = 9 stamps.

          Question: A ferry had 28 passengers. At the pier 11 got off and 7 got on. How many are aboard now?
          Answer: After 11 got off there were 28 - 11 = 17. Then 7 got on, so there are 17 + 7 = 24.

          Question: A heron is 95 cm tall and a goose is 68 cm tall. How much taller is the heron?
          Answer: The difference of the heights is 95 - 68 = 27 cm.

          Question: A potter made 15 mugs, but 3 cracked. She sold the rest for 4 dollars each. How much did she earn?
          Answer: She had 15 - 3 = 12 mugs to sell, so she earned 12 x 4 = 48 dollars.

          Question: A library lent out 26 atlases and still has 31. How many did it have at first?
          Answer: It had those that it lent and those that it kept, which is 26 + 31 = 57 atlases.

          Question: {question}
          Answer:
        - &seven-equations |-
          Question: A ferry had 28 passengers. At the pier 11 got off and 7 got on. How many are aboard now?
          Answer: 28 - 11 = 17. 17 + 7 = 24

          Question: A library lent out 26 atlases and still has 31. How many did it have at first?
          Answer: 26 + 31 = 57

          Question: A potter made 15 mugs, but 3 cracked. She sold the rest for 4 dollars each. How much did she earn?
          Answer: 15 - 3 = 12. 12 x 4 = 48

          Question: 45 stamps are shared equally among 5 albums. How many stamps go in each album?
          Answer: 45 / 5 = 9

          Question: A choir has 19 altos and 23 tenors, who stand in rows of 6. How many rows are there?
          Answer: 19 + 23 = 42. 42 / 6 = 7

          Question: A jar held 52 buttons. After some were used, 37 are left. How many were used?
          Answer: 52 - 37 = 15

          Question: A van carries 6 crates of melons and 2 crates of pumpkins. Each crate weighs 9 kg. How heavy is the load?
          Answer: 6 + 2 = 8. 8 x 9 = 72

          Question: {question}
          Answer:
  rl:
    prompt.template: *seven-equations
    batch_tokens: 2048  # Each pass reads the examples again.
    data.mix: {stories@3-4: 0.5, "gsm8k_plugins:two_steps": 0.5}
    grpo: {steps: 30, prompts_per_step: 32, learning_rate: 1.5e-5, warmup_steps: 3, temperature: 0.7}
descriptions:
  best-prompt: The untrained model, with the examples that score best on validation problems
  rl: GRPO after seven examples, on MAWPS and on problems of several steps
  heldout: MAWPS problems with unseen templates
  svamp: SVAMP problems, which nothing trained on
seeds: [0, 1, 2]
in_distribution: [heldout, heldout-stories@3-4, heldout-two_steps]
