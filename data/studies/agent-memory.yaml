# Nothing is trained. Every arm's prompt shows the forms of a reply, so that none loses for want of them alone.
# The prompt is the best of four that were tried for plain ReAct on other tasks. Play is greedy, so a seed changes
# nothing.
question: Which parts of Synapse, or Cradle's loop, help a small chat model to use web pages?
prediction: Retrieved exemplars will add 20 points to plain ReAct. Abstraction and Cradle's loop will add under 10.
base: miniwob
set:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  stages: none
  max_new_tokens: 48
  agent: {max_turns: 4, parallel: 24}
  miniwob.tasks: [choose-list, click-button, click-button-sequence, click-dialog-2, click-link, click-option, click-tab,
                  enter-password, enter-text, enter-text-dynamic, focus-text-2, login-user]
  eval.limit: 48
  prompt.style: chat
  prompt.template: |-
    You use a web page. Its elements are listed below the task, each after its number N. Reply with one short thought and one action, in one of these forms:
    <think>...</think><action>click N</action>
    <think>...</think><action>type N TEXT</action>
    <think>...</think><action>select N OPTION</action>

    {question}
arms:
  react: {}
  abstraction: {agent.scaffold: synapse, synapse: {exemplars: 0}}
  exemplars: {agent.scaffold: synapse, synapse: {abstraction: false, retrieval: false}}
  retrieval: {agent.scaffold: synapse, synapse: {abstraction: false}}
  synapse: {agent.scaffold: synapse}
  cradle: {agent.scaffold: cradle, cradle.practice: 16}
compare: [[retrieval, exemplars], [synapse, retrieval]]
in_distribution: [test]
descriptions:
  react: A thought and an action in each turn
  abstraction: Only the lines of the page that are most like the goal
  exemplars: The same solved tasks in every prompt
  retrieval: The solved tasks that are most like this one
  synapse: Retrieval and abstraction together
  cradle: Cradle's loop of reflection, summary and skills
seeds: [0]
