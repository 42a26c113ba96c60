"""The episode loop. Training, evaluation and the pass-rate filter all go through it."""

import re
from collections.abc import Callable, Sequence

from zerorl.grading.grader import grade_problem
from zerorl.policy.model import Policy
from zerorl.policy.prompt import Prompt
from zerorl.policy.sampling import sample
from zerorl.records import Episode, Problem, Turn


def rollout(
    policy: Policy,
    prompt: Prompt,
    problems: Sequence[Problem],
    *,
    samples: int,
    max_new_tokens: int,
    temperature: float,
    seed: int = 0,
    openings: Sequence[list[int]] | None = None,
    banned: re.Pattern[str] | None = None,
    progress: Callable[[int], object] | None = None,
) -> list[Episode]:
    """`samples` graded episodes for each problem, grouped by the problem's place in `problems`."""
    turns = sample(
        policy,
        prompt,
        [problem.question for problem in problems],
        samples=samples,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        seed=seed,
        openings=openings,
        banned=banned,
        progress=progress,
    )
    return [graded(problem, group, turn, prompt) for group, problem in enumerate(problems) for turn in turns[group]]


def graded(problem: Problem, group: int, turn: Turn, prompt: Prompt) -> Episode:
    verdict = grade_problem(turn.text, problem)
    return Episode(problem, group, [turn], verdict, prompt.well_formed(turn.text, verdict))
