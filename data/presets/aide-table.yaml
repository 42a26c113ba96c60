# A chat model writes scripts that predict a column. For your own rows, set aide.table, aide.target and aide.metric.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
stages: aide
max_new_tokens: 400
prompt: {style: chat, template: "{question}"}
aide:
  table: sklearn:diabetes
  metric: rmse
  steps: 16
  drafts: 4
  parallel: 4
