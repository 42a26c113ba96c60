"""ScienceWorld (Wang et al., 2022) at its easy setting, with RLVMR's splits."""

import shutil
from importlib.util import find_spec
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import ZerorlError

HELD_OUT = (1, 4, 8, 11, 13, 16, 18, 21, 24, 28)
"""L2's places in the simulator's list of tasks."""
LEFT_OUT = "use-thermometer"
REFUSALS = ("No known action matches", "Unknown action")


class ScienceWorld:
    """A task is `NAME/VARIATION`. A win is a score of 100."""

    instructions = (
        "You do experiments in a house. Commands: look around, look at X, look in X, teleport to X, open X, close X, "
        "pick up X, put down X, move X to Y, pour X in Y, mix X, use X on Y, activate X, deactivate X, connect X to Y, "
        "disconnect X, read X, eat X, inventory, wait, and focus on X, which commits you to X as your answer."
    )

    def __init__(self) -> None:
        if not find_spec("scienceworld"):
            raise ZerorlError("ScienceWorld is not installed. Run pip install 'zerorl[scienceworld]'.")
        if not shutil.which("java"):
            raise ZerorlError("ScienceWorld needs Java. Install it, as with apt install default-jre-headless.")
        from scienceworld import ScienceWorldEnv

        self.env = ScienceWorldEnv(envStepLimit=10**6)  # agent.max_turns is the limit

    def tasks(self, split: str) -> list[str]:
        names = []
        for place, name in enumerate(self.env.get_task_names()):
            # The simulator's own train, dev and test parts. It tells them only after a load, which takes seconds.
            count = self.env.get_max_variations(name)
            half, quarter = count // 4 * 2, count // 4
            parts = {"train": range(half), "L0": range(half, half + quarter), "L1": range(half + quarter, count)}
            parts["L2"] = parts["L1"] if place in HELD_OUT else range(0)
            names += [f"{name}/{variation}" for variation in parts.get(split, ()) if name != LEFT_OUT]
        return names

    def reset(self, task: str) -> Observation:
        self.task, self.gold = task, list[str]()
        room, info = self._load(gold=False)
        return Observation(
            f"{info['taskDesc'].removeprefix('Task Description:').strip()}\n{room.strip()}", info["valid"]
        )

    def step(self, action: str) -> Observation:
        text, _, done, info = self.env.step(action)
        won = info["score"] >= 100
        # It also understands other wordings than those that it lists.
        return Observation(text.strip(), info["valid"], won, done and not won, not text.startswith(REFUSALS))

    def expert(self) -> tuple[str, str]:
        """The simulator's gold path, which is made only on request, and holds only from the first turn."""
        if not self.gold:
            self._load(gold=True)
            self.gold = [*self.env.get_gold_action_sequence(), "wait"]
        action = self.gold.pop(0) if len(self.gold) > 1 else self.gold[0]
        return f"next I {action.split()[0]}", action

    def close(self) -> None:
        self.env.close()

    def _load(self, gold: bool) -> Any:
        name, variation = self.task.split("/")
        self.env.load(name, int(variation), "easy", generateGoldPath=gold)
        return self.env.reset()
