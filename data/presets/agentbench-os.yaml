# Score a chat model on AgentBench's OS tasks. Set agentbench.folder to a checkout of THUDM/AgentBench.
model: HuggingFaceTB/SmolLM2-360M-Instruct
stages: none
max_new_tokens: 256
prompt:
  style: chat
agent:
  env: agentbench-os
  format: react
  max_turns: 8  # AgentBench's limit
  parallel: 16
eval:
  sets: [test]
  samples: 0
