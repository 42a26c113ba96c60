"""Multi-turn episodes in an environment. Only a run with `agent.env` imports this."""
