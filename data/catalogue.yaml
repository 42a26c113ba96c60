# Public data sets by name. For each split: where it is on the hub (id:config:split), and what its file is called,
# without the ending, in the folder that data.folder or ZERORL_DATA names.
math:
  train: {hub: "DigitalLearningGmbH/MATH-lighteval:default:train", file: math_train}
  test: {hub: "DigitalLearningGmbH/MATH-lighteval:default:test", file: math_test}
math500:
  test: {hub: "HuggingFaceH4/MATH-500:test", file: math500}
gsm8k:
  train: {hub: "openai/gsm8k:main:train", file: gsm8k_train}
  test: {hub: "openai/gsm8k:main:test", file: gsm8k_test}
aime24:
  test: {hub: "HuggingFaceH4/aime_2024:train", file: aime24}
amc23:
  test: {hub: "knoveleng/AMC-23:train", file: amc23}
# The hub's copies of these two have numbers as text, such as 1_414, in their usual answer column. That of MAWPS is a
# selection of 1,089 problems.
mawps:
  train: {hub: "MU-NLPC/Calc-mawps:default:train", columns: {answer: result_float}, file: mawps}
svamp:
  test: {hub: "MU-NLPC/Calc-svamp:default:test", columns: {answer: result_float}, file: svamp}
