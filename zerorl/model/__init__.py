"""The language model: its prompt, its weights, sampling from it and scoring tokens under it."""
