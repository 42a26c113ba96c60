"""Read the answer out of a response and compare it with the gold. Nothing here imports torch."""
