"""The generators of reasoning-gym (Stojanovski et al., 2025) as the sources `gym:NAME`, each with its own scorer."""

from zerorl.extend import Method


class Gym(Method):
    provides = {
        "source": {"gym": ".source:generate"},
        "grader": {"gym": ".source:grade"},
    }


METHOD = Gym()
