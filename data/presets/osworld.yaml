# Score a vision-language model on OSWorld. Set osworld.folder to a checkout of xlang-ai/OSWorld.
model: HuggingFaceTB/SmolVLM-256M-Instruct
stages: none
max_new_tokens: 256
prompt:
  style: chat
agent:
  env: osworld
  format: react
  max_turns: 15  # OSWorld's limit
  history: 3
  parallel: 1  # Each episode has a virtual machine of its own.
  timeout: 3600  # The first start downloads that machine.
eval:
  sets: [test]
  samples: 0
