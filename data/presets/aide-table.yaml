# A chat model writes scripts that predict a column. For your own rows, set aide.table, aide.target and aide.metric.
# The request holds an outline of a script. Without one, none of a 1.7B writer's eight scripts ran.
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
