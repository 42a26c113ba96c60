"""A library of skills, each a run of actions that has won. Words that differed from win to win become parameters.

Cradle has its model write each skill as code. These are made by rule, so that a small model can have them too.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

_WORD = re.compile(r"(\w+)")
_CALL = re.compile(r"(skill[0-9]+)\s*(?:\((.*)\))?", re.IGNORECASE)


@dataclass
class Skill:
    name: str
    goal: str
    """The goal of its first win, by which it is retrieved."""
    wins: list[tuple[str, ...]] = field(default_factory=list)
    """For each win, its actions in pieces: words, what stands between them, and a NUL after each action."""

    @property
    def parameters(self) -> list[tuple[str, ...]]:
        """Each one's value in each win. Words that always agreed, like a password and its repetition, share one."""
        return list(dict.fromkeys(values for values in zip(*self.wins, strict=True) if len(set(values)) > 1))

    def actions(self, arguments: Sequence[str]) -> list[str]:
        given = dict(zip(self.parameters, arguments, strict=True))
        return "".join(given.get(values, values[0]) for values in zip(*self.wins, strict=True)).split("\0")

    def describe(self) -> str:
        names = [ascii_uppercase[place % 26] * (1 + place // 26) for place in range(len(self.parameters))]
        example = f"{self.name}({', '.join(values[0] for values in self.parameters)})"
        return f"{self.name}({', '.join(names)}) does: {'; '.join(self.actions(names))}. {example} solved: {self.goal}"


class SkillLibrary:
    def __init__(self) -> None:
        self.by_shape: dict[object, Skill] = {}

    @property
    def skills(self) -> list[Skill]:
        return list(self.by_shape.values())

    def add(self, kind: str | None, goal: str, actions: Sequence[str]) -> None:
        """Wins at one kind of task are one skill if their actions differ only in the words after each verb."""
        if len(actions) < 2:
            return
        pieces = tuple(_WORD.split("\0".join(actions)))
        shape = (kind, pieces[::2], tuple(tuple(_WORD.findall(action)[:1]) for action in actions))
        self.by_shape.setdefault(shape, Skill(f"skill{len(self.by_shape) + 1}", goal)).wins.append(pieces)

    def expand(self, action: str) -> list[str] | None:
        """The actions that a call stands for, or None if it is no call of a skill with the right arguments."""
        if not (call := _CALL.fullmatch(action.strip())) or "\0" in action:
            return None
        skill = next((skill for skill in self.skills if skill.name == call[1].lower()), None)
        arguments = [part.strip().strip("'\"") for part in call[2].split(",")] if call[2] else []
        return skill.actions(arguments) if skill and len(arguments) == len(skill.parameters) else None
