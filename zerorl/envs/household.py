"""A household game small enough for a 135M model: find a thing, perhaps treat it, and take it somewhere."""

from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from random import Random

from zerorl.envs import Observation

GOALS = {
    "put": "put the {thing} on the {target}",
    "clean": "clean the {thing} and put it on the {target}",
    "heat": "heat the {thing} and put it on the {target}",
    "examine": "examine the {thing} under the lamp",
    "cool": "cool the {thing} and put it on the {target}",
    "two": "put the {thing} and the {other} on the {target}",
}
HELD_OUT = ("cool", "two")
APPLIANCES = {"clean": "sink", "heat": "stove", "cool": "fridge", "examine": "lamp"}
THINGS = ("apple", "bottle", "bowl", "bread", "cup", "egg", "fork", "jar", "lemon", "mug", "pan", "plate", "spoon")
SEEN = (("shelf", "table", "counter", "bench", "desk"), ("drawer", "cabinet"))
UNSEEN = (("sofa", "bed", "stool", "rack", "piano"), ("chest", "box"))
SIZES = {"train": 3000, "L0": 300, "L1": 300, "L2": 300}
SLIPS = 0.3
"""The share of games in which the expert once acts too early."""


@dataclass(frozen=True)
class Game:
    kind: str
    places: tuple[str, ...]
    """Two surfaces and a container, in the order in which the task lists them."""
    container: str
    things: tuple[str, ...]
    """What lies in each place."""
    wanted: tuple[str, ...]
    target: str


def make_game(task: str) -> Game:
    kind, split, _ = task.split("/")
    rng = Random(task)
    surfaces, containers = UNSEEN if split == "L1" else SEEN
    target, surface, container = *rng.sample(surfaces, 2), rng.choice(containers)
    places, things = rng.sample([target, surface, container], 3), rng.sample(THINGS, 3)
    free = [thing for place, thing in zip(places, things, strict=True) if place != target or kind in APPLIANCES]
    wanted = rng.sample(free, 2 if kind == "two" else 1)
    return Game(kind, tuple(places), container, tuple(things), tuple(wanted), target)


@cache
def _tasks(split: str) -> tuple[str, ...]:
    kinds = HELD_OUT if split == "L2" else tuple(GOALS)
    trained = set() if split == "train" else set(map(make_game, _tasks("train")))
    names = (f"{kinds[number % len(kinds)]}/{split}/{number}" for number in count())
    return tuple(islice((name for name in names if make_game(name) not in trained), SIZES[split]))


class Household:
    instructions = "Actions: go to, open, take, put, clean (sink), heat (stove), cool (fridge), examine (lamp)."

    def tasks(self, split: str) -> tuple[str, ...]:
        return _tasks(split) if split in SIZES else ()

    def reset(self, task: str) -> Observation:
        self.game = game = make_game(task)
        self.where = dict(zip(game.things, game.places, strict=True))
        self.at, self.closed = "", True
        self.treated: set[tuple[str, str]] = set()
        self.searched: set[str] = set()
        rng = Random(f"expert {task}")
        self.route, self.slip_in = rng.sample(game.places, 3), rng.randint(1, 4) if rng.random() < SLIPS else -1
        goal = GOALS[game.kind].format(thing=game.wanted[0], other=game.wanted[-1], target=game.target)
        return self._show(f"Places: {', '.join(game.places)}.\nTask: {goal}.")

    def step(self, action: str) -> Observation:
        self.slip_in -= 1
        if action not in self._actions():
            return self._show("Nothing happens.")
        verb, *_, noun = action.split()
        if verb in ("go", "open"):
            self.at, self.closed = noun, self.closed and verb == "go"
            if noun == self.game.container and self.closed:
                return self._show("It is closed.")
            self.searched.add(noun)
            return self._show(f"You see: {', '.join(self._in(noun)) or 'nothing'}.")
        if verb in ("take", "put"):
            self.where[noun] = "hand" if verb == "take" else self.at
        self.treated.add((verb, noun))
        return self._show("Done.")

    def expert(self) -> tuple[str, str]:
        """It knows only what it has seen."""
        kind, wanted, target = self.game.kind, self.game.wanted, self.game.target
        if missing := [thing for thing in wanted if self.where[thing] not in ("hand", target if kind == "two" else "")]:
            thing = next((thing for thing in missing if thing in self._in(self.at)), missing[0])
            aim, action = f"find {thing}", f"take {thing}"
            if self.at == self.game.container and self.closed:
                approach = f"open {self.at}"
            else:
                places = [p for p in self.route if p not in self.searched or p == self.where[thing]]
                approach = f"go to {places[0]}"
        elif kind in APPLIANCES and (kind, wanted[0]) not in self.treated:
            aim, action, approach = f"{kind} it", f"{kind} {wanted[0]}", f"go to {APPLIANCES[kind]}"
        else:
            aim, action, approach = "deliver it", f"put {self._in('hand')[0]}", f"go to {target}"
            return aim, action if self.at == target else approach
        return aim, action if action in self._actions() or self.slip_in == 0 else approach

    def _in(self, place: str) -> list[str]:
        hidden = place == self.game.container and self.closed
        return [thing for thing, there in self.where.items() if there == place and not hidden]

    def _actions(self) -> list[str]:
        actions = [f"go to {place}" for place in (*self.game.places, *APPLIANCES.values()) if place != self.at]
        if self.at == self.game.container and self.closed:
            return [*actions, f"open {self.at}"]
        verbs = ["put"] if self.at in self.game.places else [v for v, place in APPLIANCES.items() if place == self.at]
        actions += [f"{verb} {thing}" for verb in verbs for thing in self._in("hand")]
        return actions + [f"take {thing}" for thing in self._in(self.at)]

    def _show(self, text: str) -> Observation:
        kind, wanted = self.game.kind, self.game.wanted
        treated = kind not in APPLIANCES or (kind, wanted[0]) in self.treated
        delivered = kind == "examine" or all(self.where[thing] == self.game.target for thing in wanted)
        return Observation(text, self._actions(), won=treated and delivered)
