"""Triton kernels for an NVIDIA GPU."""
