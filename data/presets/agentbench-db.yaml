# Score a small model on AgentBench's DB tasks. Set agentbench.folder to a checkout of THUDM/AgentBench.
model: HuggingFaceTB/SmolLM2-360M-Instruct
stages: none
max_new_tokens: 128
prompt:
  style: plain
  # Without these examples, a model of this size writes no SQL at all. For a larger one, set the template to null.
  template: |-
    You work on a MySQL database. An action is one SQL statement, or the answer.

    How old is the pet named Rex?
    The table is Town Pets, and its headers are Pet Name,Kind,Age.
    <think>select</think><action>SELECT `Age` FROM `Town Pets` WHERE `Pet Name` = 'Rex'</action>
    [('4',)]
    <think>found</think><action>answer ["4"]</action>

    A new ferry, the Heron, sails from Oban at 9:30.
    The table is Ferries, and its headers are Ship,From port,Time.
    <think>insert</think><action>INSERT INTO `Ferries` (`Ship`, `From port`, `Time`) VALUES ('Heron', 'Oban', '9:30')</action>
    []
    <think>changed</think><action>answer done</action>

    Change the price of the red kettle to 25.
    The table is Shop Stock, and its headers are Item,Colour,Price.
    <think>update</think><action>UPDATE `Shop Stock` SET `Price` = '25' WHERE `Item` = 'kettle' AND `Colour` = 'red'</action>
    []
    <think>changed</think><action>answer done</action>

    {question}
agent:
  env: agentbench-db
  format: react
  max_turns: 3  # AgentBench allows 15
  parallel: 20
eval:
  sets: [test]
  samples: 0
