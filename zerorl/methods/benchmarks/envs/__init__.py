"""The benchmarks' environments."""
