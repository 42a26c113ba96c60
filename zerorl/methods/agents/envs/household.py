"""A household game small enough for a 135M model: find a thing, perhaps treat it, and put it somewhere.

Only searching takes walking, and only wanted things lie about. In the few hundred games that a CPU can play, such a
model does not learn to tell the thing that it wants from another.
"""

from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from random import Random

from zerorl.envs import Observation

GOALS = {
    "put": "put the {thing} on the {target}",
    "clean": "clean the {thing} and put it on the {target}",
    "heat": "heat the {thing} and put it on the {target}",
    "examine": "examine the {thing}",
    "cool": "cool the {thing} and put it on the {target}",
    "two": "put the {thing} and the {other} on the {target}",
}
HELD_OUT = ("cool", "two")
TREATMENTS = ("clean", "heat", "cool", "examine")
THINGS = ("apple", "bottle", "bowl", "bread", "cup", "egg", "fork", "jar", "lemon", "mug", "pan", "plate", "spoon")
SEEN = ("shelf", "table", "counter", "bench", "desk")
UNSEEN = ("sofa", "bed", "stool", "rack", "piano")
SIZES = {"train": 3000, "L0": 300, "L1": 300, "L2": 300}
SLIPS = 0.3
"""The share of games in which the expert reaches for a thing where it is not, if it comes to such a place."""


@dataclass(frozen=True)
class Game:
    kind: str
    places: tuple[str, ...]
    wanted: tuple[str, ...]
    spots: tuple[str, ...]
    """Where each wanted thing lies. The other places are empty."""
    target: str


def make_game(task: str) -> Game:
    kind, split, _ = task.split("/")
    rng = Random(task)
    places, things = rng.sample(UNSEEN if split == "L1" else SEEN, 3), rng.sample(THINGS, 2 if kind == "two" else 1)
    target = "" if kind == "examine" else rng.choice(places)
    spots = rng.sample([place for place in places if place != target or kind in TREATMENTS], len(things))
    return Game(kind, tuple(places), tuple(things), tuple(spots), target)


@cache
def _tasks(split: str) -> tuple[str, ...]:
    kinds = HELD_OUT if split == "L2" else tuple(GOALS)
    trained = set() if split == "train" else set(map(make_game, _tasks("train")))
    names = (f"{kinds[number % len(kinds)]}/{split}/{number}" for number in count())
    return tuple(islice((name for name in names if make_game(name) not in trained), SIZES[split]))


class Household:
    instructions = "Actions: go to, take, clean, heat, cool, examine, put on."
    in_process = True

    def tasks(self, split: str) -> tuple[str, ...]:
        return _tasks(split) if split in SIZES else ()

    def reset(self, task: str) -> Observation:
        self.game = game = make_game(task)
        self.where = dict(zip(game.wanted, game.spots, strict=True))
        self.at = ""
        self.treated: set[tuple[str, str]] = set()
        rng = Random(f"expert {task}")
        self.unsearched, self.slips = rng.sample(game.places, 3), rng.random() < SLIPS
        goal = GOALS[game.kind].format(thing=game.wanted[0], other=game.wanted[-1], target=game.target)
        return self._show(f"Places: {', '.join(game.places)}.\nTask: {goal}.")

    def step(self, action: str) -> Observation:
        if action not in self._actions():
            self.slips = False
            return self._show("Nothing happens.")
        verb, thing, place = action.split()[0], action.split()[1], action.split()[-1]
        if verb == "go":
            self.at, self.unsearched = place, [other for other in self.unsearched if other != place]
            return self._show(f"You see: {', '.join(self._in(place)) or 'nothing'}.")
        if verb in TREATMENTS:
            self.treated.add((verb, thing))
        else:
            self.where[thing] = "hand" if verb == "take" else place
        return self._show("Done.")

    def expert(self) -> tuple[str, str]:
        """It knows only what it has seen."""
        kind, wanted, target = self.game.kind, self.game.wanted, self.game.target
        if missing := [thing for thing in wanted if self.where[thing] not in ("hand", target if kind == "two" else "")]:
            thing = next((thing for thing in missing if self.where[thing] == self.at), missing[0])
            if self.where[thing] == self.at or (self.at and self.slips):
                return "take it", f"take {thing}"
            return f"find {thing}", f"go to {[*self.unsearched, self.where[thing]][0]}"
        if kind in TREATMENTS and (kind, wanted[0]) not in self.treated:
            return f"{kind} it", f"{kind} {wanted[0]}"
        return "put it", f"put {self._in('hand')[0]} on {target}"

    def _in(self, place: str) -> list[str]:
        return [thing for thing, there in self.where.items() if there == place]

    def _actions(self) -> list[str]:
        places, held = self.game.places, self._in("hand")
        return [
            *(f"go to {place}" for place in places if place != self.at),
            *(f"take {thing}" for thing in self._in(self.at)),
            *(f"{verb} {thing}" for verb in TREATMENTS for thing in held),
            *(f"put {thing} on {place}" for thing in held for place in places),
        ]

    def _show(self, text: str) -> Observation:
        kind, wanted, target = self.game.kind, self.game.wanted, self.game.target
        treated = kind not in TREATMENTS or (kind, wanted[0]) in self.treated
        delivered = not target or all(self.where[thing] == target for thing in wanted)
        return Observation(text, self._actions(), won=treated and delivered)
