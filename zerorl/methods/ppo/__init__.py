"""PPO (Schulman et al., 2017): advantages from a value head, as `grpo.advantage=gae`."""

from zerorl.extend import Fraction, Method, RunSpec, Section


class GaeSpec(Section):
    gae_lambda: Fraction = 0.95
    """GAE's lambda: 1 judges a token by the final reward, and 0 by the next token's value."""


class Ppo(Method):
    sections = {"grpo": GaeSpec}
    provides = {
        "advantage": {"gae": ".critic:Critic"},
        "report": ".report",
        "phrases": lambda spec: {"algorithm": "PPO"},
    }
    switch = "grpo.advantage=gae"

    def is_used(self, spec: RunSpec) -> bool:
        return spec.grpo.advantage == "gae" and bool(spec.grpo_steps)


METHOD = Ppo()
