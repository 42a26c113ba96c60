"""ALFWorld (Shridhar et al., 2021) as text, with RLVMR's splits."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from zerorl.envs import Observation
from zerorl.extend import ZerorlError
from zerorl.extend.system import say

FOLDERS = {"train": "train", "L0": "valid_seen", "L1": "valid_unseen", "L2": "valid_unseen"}
HELD_OUT = ("pick_cool_then_place_in_recep", "pick_two_obj_and_place")
TOOLS = {"clean": ("sinkbasin", "isclean"), "heat": ("microwave", "ishot"), "cool": ("fridge", "iscool")}
FILE = "game.tw-pddl"


class Alfworld:
    """A task is `KIND/FOLDER/GAME/TRIAL`."""

    instructions = "You are a robot in a house. Carry out the task with one command at a time."

    def __init__(self) -> None:
        if not find_spec("alfworld"):
            raise ZerorlError(
                "ALFWorld is not installed. Run pip install 'zerorl[alfworld]', which needs a C++ compiler."
            )
        data = Path(os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser()
        self.root = data / "json_2.1.1" if (data / "json_2.1.1").is_dir() else data
        if not (self.root / "valid_seen").is_dir():
            raise ZerorlError(f"{data} has no games. Run alfworld-download, or set ALFWORLD_DATA to their folder.")

        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
        from textworld import EnvInfos
        from textworld.envs import PddlEnv

        self.env = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True, facts=True)))

    def tasks(self, split: str) -> list[str]:
        if not (folder := FOLDERS.get(split)):
            return []
        if folder == "train" and not (self.root / folder).is_dir():
            say(f"Warning: {self.root} has no train folder, so valid_train stands in. Published results will differ.")
            folder = "valid_train"
        names = [
            f"{file.parts[-3].partition('-')[0]}/{file.parent.relative_to(self.root).as_posix()}"
            for file in sorted((self.root / folder).glob(f"*/*/{FILE}"))
            if not re.search("movable|Sliced", file.parts[-3]) and b'"solvable": false' not in file.read_bytes()
        ]
        return [name for name in names if split != "L2" or name.startswith(HELD_OUT)]

    def reset(self, task: str) -> Observation:
        self.task = task
        self.env.load(str(self.root / task.partition("/")[2] / FILE))
        self.state = self.env.reset()
        return self._show(re.sub(r"\A-=.*?=-", "", self.state.feedback))

    def step(self, action: str) -> Observation:
        self.state = self.env.step(action)[0]
        return self._show(self.state.feedback)

    def expert(self) -> tuple[str, str]:
        """It reads where things are from the game's facts, so it never has to search."""
        kind, thing, _, target, _ = self.task.split("/")[2].lower().split("-")
        facts = {(fact.name, *(name.strip() for name in fact.names)) for fact in self.state.facts}
        places = sorted(fact[1:] for fact in facts if fact[0] == "inreceptacle")
        held = next((fact[-1] for fact in facts if fact[0] == "holds"), None)
        if not held:
            mine = [(name, place) for name, place in places if _kind(name) == thing]
            goal = self._goal(target, mine)
            name, place = next((name, place) for name, place in mine if (name, goal) not in mine or "two" not in kind)
            return f"get the {thing}", self._towards(f"take {name} from", place)
        for verb, (tool, done) in TOOLS.items():
            if verb in kind and (done, held) not in facts:
                return f"{verb} it first", self._towards(f"{verb} {held} with", f"{tool} 1")
        if kind == "look_at_obj_in_light":
            lamp, place = next((name, place) for name, place in places if _kind(name) == target)
            return "use the lamp", self._towards(f"use {lamp}", place)
        goal = self._goal(target, [(name, place) for name, place in places if _kind(name) == thing])
        return "deliver it", self._towards(f"(?:put|move) {held} (?:in/on|to) {goal}$", goal)

    def _goal(self, target: str, placed: list[tuple[str, str]]) -> str:
        """Two things must end in the same receptacle."""
        return next((place for _, place in placed if _kind(place) == target), f"{target} 1")

    def _towards(self, pattern: str, place: str) -> str:
        commands = self.state.admissible_commands
        ready = [command for command in commands if re.match(pattern, command)]
        return ready[0] if ready else f"open {place}" if f"open {place}" in commands else f"go to {place}"

    def _show(self, text: str) -> Observation:
        actions = [command for command in self.state.admissible_commands if command != "help"]
        return Observation(text.strip(), actions, won=self.state.won)


def _kind(name: str) -> str:
    return name.rpartition(" ")[0]
