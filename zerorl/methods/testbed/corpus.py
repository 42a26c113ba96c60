"""The text that the testbed's base model is pretrained on: solved problems, of which a known share reflect."""

from collections.abc import Iterator
from random import Random

from zerorl.extend import derive
from zerorl.extend.running import STYLES
from zerorl.methods.testbed.chains import Chain, draw_chain
from zerorl.methods.testbed.spec import PretrainSpec

END = "\n"
"""It ends every response, and is the model's end token."""
# A piece is a digit, a phrase, or one other character. The corpus has few phrases, so each becomes a single token,
# and the model's time goes into the numbers.
PIECE = r" ?\d| ?[A-Za-z]{2,}(?: [A-Za-z]{2,})*[,:?]?| ?\S|\s"
TEMPLATE = None
"""The plain style's own is used."""
PAGE_SIZES = (1,) * 11 + (5,)  # Some pages hold several problems, so that the model can read a few-shot prompt.
Page = list[tuple[str, str]]
"""Prompts, each with its response."""


def pages(spec: PretrainSpec, step: int) -> Iterator[Page]:
    """The pages of one update. They follow from the seed and the step, so pretraining resumes without any state."""
    rng, left = Random(derive("corpus", spec.seed, step)), spec.problems_per_step
    while left:
        chains = [_training_chain(spec, rng) for _ in range(min(left, rng.choice(PAGE_SIZES)))]
        prompts = [STYLES["plain"].template.format(question=chain.question) for chain in chains]
        responses = [write_solution(chain, spec, rng) + END for chain in chains]
        yield [("\n" * bool(place) + prompts[place], response) for place, response in enumerate(responses)]
        left -= len(chains)


def write_solution(chain: Chain, spec: PretrainSpec, rng: Random) -> str:
    """A miss is always worked out, so every base model learns the skills of a check, even one that never sees one."""
    answer, kind = f" The answer is {chain.answer}.", rng.random()
    if chain.unknown is None:
        return f" {chain.followed()}{answer}"
    if kind < spec.backtrack:
        failures = "".join(_checked_guess(chain, guess) for guess in _wrong_guesses(chain, rng))
        return failures + (_checked_guess(chain, chain.answer) if rng.random() < 0.5 else answer)
    return _checked_guess(chain, chain.answer) if kind < spec.backtrack + spec.verify else answer


def _training_chain(spec: PretrainSpec, rng: Random) -> Chain:
    (family,), level = rng.choices(*zip(*sorted(spec.families.items()), strict=True)), rng.choice(spec.levels)
    while (chain := draw_chain(family, rng, level)).is_heldout:
        pass
    return chain


def _checked_guess(chain: Chain, guess: int) -> str:
    check = f" The answer is {guess}. Wait, let me check: {chain.assuming(guess).followed()}"
    return check if guess == chain.answer else f"{check} Try again."


def _wrong_guesses(chain: Chain, rng: Random) -> list[int]:
    """One to three near misses, each nearer than the last. None takes the chain below zero."""
    while True:
        distances = sorted(set(rng.choices((1, 2, 3, 4), (5, 3, 2, 1), k=rng.choice((1, 1, 2, 3)))), reverse=True)
        guesses = [chain.answer + rng.choice((-1, 1)) * distance for distance in distances]
        if all(min(guess, *chain.assuming(guess).values) >= 0 for guess in guesses):
            return guesses
