# Score a chat model on AgentBench's DB tasks. Set agentbench.folder to a checkout of THUDM/AgentBench.
model: HuggingFaceTB/SmolLM2-360M-Instruct
stages: none
max_new_tokens: 256
prompt:
  style: chat
agent:
  env: agentbench-db
  format: react
  max_turns: 15  # AgentBench's limit
  parallel: 16
eval:
  sets: [test]
  samples: 0
