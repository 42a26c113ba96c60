"""The games that `agent.env` can name without a benchmark's settings."""
