"""Small environments. Each of their processes imports this, so it stays light."""

import os
import subprocess
import time
from pathlib import Path

from zerorl.envs import Observation


class Corridor:
    """Two steps to the right win. To fly is not admissible."""

    instructions = "Walk."

    def tasks(self, split):
        return [f"{split}{n}" for n in range(8)] if split in ("train", "L0") else []

    def reset(self, task):
        self.task, self.place = task, 0
        return Observation(f"Hall {task[-1]}.", ["left", "right"])

    def step(self, action):
        self.place = max(0, self.place + {"left": -1, "right": 1}.get(action, 0))
        return Observation(f"At {self.place}.", ["left", "right"], won=self.place == 2)

    def expert(self):
        return "go on", "right"


class Faulty(Corridor):
    """Halls 0 to 3 each break in a way of their own. Every instance starts a child, and lists both in ./pids."""

    def __init__(self):
        child = subprocess.Popen(["sleep", "600"])
        with Path("pids").open("a") as file:
            print(os.getpid(), child.pid, file=file)

    def step(self, action):
        if self.task.endswith("0"):
            raise KeyError("no such door")
        if self.task.endswith("1"):
            os._exit(3)
        if self.task.endswith("2"):
            Path("hung").touch()
            time.sleep(600)
        return "At 1." if self.task.endswith("3") else super().step(action)


class Gate:
    """Say the word, then open. The kinds of task differ in their wording."""

    case_sensitive = True

    def tasks(self, split):
        return [f"{('gate', 'vault')[n % 2]}/{split}{n}" for n in range(12 if split == "train" else 4)]

    def reset(self, task):
        self.kind, self.word = task.split("/")
        self.said = False
        return Observation(f"Pass the {self.kind} with {self.word}\n\nsome dust\nthe {self.kind} is shut\na cobweb")

    def step(self, action):
        won, self.said = self.said and action == "open", self.said or action == f"say {self.word}"
        return Observation(f"an echo\nthe {self.kind} waits", won=won, accepted=action.startswith(("say", "open")))

    def expert(self):
        return ("go", "open") if self.said else ("speak", f"say {self.word}")


class Echo:
    def reset(self, seed=None):
        self.word = f"Word{seed}"
        return f"Say {self.word} twice.", {}

    def step(self, action):
        self.said = getattr(self, "said", 0) + 1
        return "Again.", 0.5 * (action == self.word), self.said % 2 == 0, False, {}
