"""Choose the worked examples of a few-shot prompt."""

import re
from collections.abc import Sequence
from dataclasses import replace

from zerorl.model.prompt import write_response
from zerorl.problems.filters import draw
from zerorl.problems.funnel import Problems
from zerorl.records import Problem
from zerorl.spec.sources import FAMILIES, known_name
from zerorl.spec.task import DataSpec, PromptSpec


def worked_examples(
    train: Problems, count: int, data: DataSpec, prompt: PromptSpec, boxed: bool
) -> list[tuple[Problem, str]]:
    """Worked examples from the training problems: short ones, so that the model can imitate them in full."""
    if not any(stage.name == "overlap" for stage in train.stages) and data.drop_overlap:
        return []  # Every training problem is being scored, so none can be shown.
    worked = [problem for problem in train if problem.solution] or [problem for problem in train if problem.answer]
    if len(worked) > 100 and known_name(data.source) not in FAMILIES:
        worked = sorted(worked, key=lambda p: len(p.question) + len(p.solution or ""))[: len(worked) // 4]
    examples = []
    for problem in _varied(draw(worked, 16 * count, data.seed), count):
        shown = replace(problem, answer=problem.solution or "", solution="") if problem.numbers else problem
        examples.append((problem, write_response(prompt, shown.answer, shown.solution or "", boxed)))
    return examples


def _varied(pool: Sequence[Problem], count: int) -> list[Problem]:
    """Each next solution has the least in common with those before. Shown three subtractions, a model subtracts."""
    terms = {problem: set(re.findall(r"[^\W\d]+|[^\w\s]", problem.solution or "")) for problem in pool}
    chosen: list[Problem] = []

    def likeness(problem: Problem) -> float:
        return sum(len(terms[problem] & terms[other]) / max(1, len(terms[problem] | terms[other])) for other in chosen)

    while len(chosen) < min(count, len(terms)):
        chosen.append(min((problem for problem in pool if problem not in chosen), key=likeness))
    return chosen
