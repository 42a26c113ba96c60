"""Where problems come from, and which of them are kept. Nothing here imports torch."""
