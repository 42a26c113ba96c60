"""Numbers and pictures from stored episodes and metrics. Nothing here imports torch."""
