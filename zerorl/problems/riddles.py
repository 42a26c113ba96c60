"""Number riddles, for out-of-distribution tests: the result is given and the start is asked for.

Unlike a story, a riddle has no objects and is solved backwards, by the opposite of each operation that it names.
Level n has n steps.
"""

from random import Random

from zerorl.problems.drafts import NAMES, Draft, apply, chain_content, working

_OPPOSITE = {"+": "-", "-": "+", "*": "/", "/": "*"}
_STEP = {
    "+": ("increased by {n}", "made larger by {n}"),
    "-": ("decreased by {n}", "made smaller by {n}"),
    "*": ("multiplied by {n}",),
    "/": ("divided by {n}",),
}
_FRAME = (
    "A number is {steps}. The result is {result}. What was the number?",
    "{name} thinks of a number. When it is {steps}, it becomes {result}. Which number did {name} think of?",
    "Find the number that gives {result} after it is {steps}.",
)


def draft(rng: Random, level: int) -> Draft:
    start = result = rng.randint(2, 10 + 5 * level)
    steps: list[tuple[str, int]] = []
    while len(steps) < level:
        operation = rng.choice("++--*/")
        n = rng.randint(2, 10 + 2 * level if operation in "+-" else 6)
        if (value := apply(result, operation, n)) and steps[-1:] != [(_OPPOSITE[operation], n)]:
            steps.append((operation, n))
            result = value
    told = ", then ".join(rng.choice(_STEP[operation]).format(n=n) for operation, n in steps)
    question = rng.choice(_FRAME).format(steps=told, result=result, name=rng.choice(sorted(NAMES)))
    undone = [(_OPPOSITE[operation], n) for operation, n in reversed(steps)]
    return Draft(chain_content(result, undone), question, str(start), working(result, undone)[0])
