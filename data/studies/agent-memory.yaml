# Nothing is trained. Every arm's prompt shows the format of a reply, so that none loses for want of that alone.
question: Which parts of Synapse, or Cradle's loop, help a small chat model to use web pages?
prediction: Retrieved exemplars will add 20 points to plain ReAct. Abstraction and Cradle's loop will add under 10.
base: miniwob
set:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  stages: none
  max_new_tokens: 48
  miniwob.tasks: null
  eval.limit: 65
  prompt.style: chat
  prompt.template: |-
    You use a web page, whose elements have numbers. Actions: click N, type N TEXT, select N OPTION.
    Reply with one short thought and one action, as in <think>I need the Save button</think><action>click 7</action>
    {question}
arms:
  react: {}
  abstraction: {agent.scaffold: synapse, synapse: {exemplars: 0}}
  exemplars: {agent.scaffold: synapse, synapse: {abstraction: false, retrieval: false}}
  retrieval: {agent.scaffold: synapse, synapse: {abstraction: false}}
  synapse: {agent.scaffold: synapse}
  cradle: {agent.scaffold: cradle, cradle.practice: 16}
compare: [[retrieval, exemplars], [synapse, retrieval]]
seeds: [0]
