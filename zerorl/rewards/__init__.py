"""Rewards: named parts, each logged on its own, and their weighted sum."""
