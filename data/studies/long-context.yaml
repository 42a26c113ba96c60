question: Can a model find a pass key at twice and four times its trained length, with no further training?
claim: Dual chunk attention lets a model retrieve from texts several times as long as those it was trained on.
paper: arXiv:2501.15383
expect:
  - {arm: dual-chunk, direction: higher, against: neither, metric: accuracy}
base: passkey
arms:
  neither: {context.method: none}
  yarn: {context.method: yarn}
  dual-chunk: {context.method: dual-chunk}
compare: [[dual-chunk, yarn]]
descriptions:
  neither: The model as it is
  yarn: Its positions stretched by YaRN
  dual-chunk: The model with dual chunk attention
  passkey-1900-4000-8000: pass keys in texts of 1,900 to 8,000 tokens
seeds: [0]
