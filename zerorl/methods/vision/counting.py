"""The source `images:counting`: how many of some shape does an image show?"""

import math
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

from zerorl.extend import DataSpec, Problem, ZerorlError, derive
from zerorl.extend.system import bar, with_images

SIDE, RADIUS = 256, 17
COLOURS = ("red", "blue", "green", "orange", "purple")
CORNERS = {"circle": 64, "square": 4, "triangle": 3}


class Shape(NamedTuple):
    colour: str
    kind: str


class Level(NamedTuple):
    most: int
    """The largest answer."""
    named: tuple[str, ...]
    """What the question says of the shapes to count. Up to four other shapes differ from them in that."""


LEVELS = {1: Level(5, ()), 2: Level(9, ()), 3: Level(5, ("colour",)), 4: Level(5, ("kind",))}
LEVELS[5] = Level(9, ("colour", "kind"))


def generate(name: str, data: DataSpec, split: str) -> list[Problem]:
    """Problems spread evenly over the levels. Within a level, every answer is as likely as any other."""
    if name != "counting":
        raise ZerorlError(f"There is no source images:{name}. Did you mean images:counting?")
    if not (levels := [level for level in data.levels or LEVELS if level in LEVELS]):
        raise ZerorlError("The level filter leaves no problems: images:counting has levels 1-5.")
    problems = []
    with bar("images:counting", count := data.heldout if split == "test" else data.size) as progress:
        for place in range(count):
            number, level = place // len(levels), levels[place % len(levels)]
            question, answer = _draw_problem(Random(derive("counting", split, level, number, data.seed)), LEVELS[level])
            problems.append(Problem(f"counting/{split}/{level}/{number}", question, answer, None, level, "counting"))
            progress.update()
    return problems


def _draw_problem(rng: Random, level: Level) -> tuple[str, str]:
    every = [Shape(colour, kind) for colour in COLOURS for kind in CORNERS]
    target, count = rng.choice(every), rng.randint(1, level.most)
    if not level.named:
        return with_images(f"How many {target.kind}s are there?", [_draw(rng, [target] * count)]), str(count)
    alike = [shape for shape in every if all(getattr(shape, key) == getattr(target, key) for key in level.named)]
    shapes = rng.choices(alike, k=count) + rng.choices([s for s in every if s not in alike], k=rng.randint(1, 4))
    words = f"{target.colour} " * ("colour" in level.named) + (target.kind if "kind" in level.named else "shape")
    return with_images(f"How many {words}s are there?", [_draw(rng, shapes)]), str(count)


def _draw(rng: Random, shapes: list[Shape]) -> Image.Image:
    """The shapes at random places, where none touches another or the edge."""
    image, centres = Image.new("RGB", (SIDE, SIDE), "white"), list[tuple[int, int]]()
    while len(centres) < len(shapes):
        centre = rng.randint(RADIUS + 4, SIDE - RADIUS - 4), rng.randint(RADIUS + 4, SIDE - RADIUS - 4)
        centres += [centre] * all(math.dist(centre, other) > 2 * RADIUS + 6 for other in centres)
    for shape, centre in zip(shapes, centres, strict=True):
        ImageDraw.Draw(image).regular_polygon((*centre, RADIUS), CORNERS[shape.kind], fill=shape.colour)
    return image
