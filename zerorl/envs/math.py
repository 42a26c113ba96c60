"""A math problem as an environment of one step."""

from collections.abc import Callable
from dataclasses import dataclass

from zerorl.envs import Observation
from zerorl.grading.grader import grade
from zerorl.records import Problem, Verdict


@dataclass(frozen=True)
class MathEnv:
    problem: Problem
    well_formed: Callable[[str, Verdict], bool]
    """Whether a response has the format that the prompt asks for."""

    def reset(self) -> Observation:
        return Observation(self.problem.question)

    def step(self, text: str) -> Observation:
        verdict = grade(text, self.problem)
        return Observation("", done=True, info={"verdict": verdict, "formatted": self.well_formed(text, verdict)})
