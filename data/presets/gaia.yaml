# Score a chat model on GAIA's validation set. Set gaia.folder to a copy of it, and gaia.search to your search tool.
model: HuggingFaceTB/SmolLM2-360M-Instruct
stages: none
max_new_tokens: 512
prompt:
  style: chat
agent:
  env: gaia
  format: react
  max_turns: 15
  parallel: 8
eval:
  sets: [validation]
  samples: 0
