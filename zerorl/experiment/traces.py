"""Worked solutions and a teacher's traces, as the responses that SFT imitates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.grading.grader import grade
from zerorl.grading.own_text import own_text
from zerorl.inference.generator import encode_text
from zerorl.model.prompt import Prompt, write_response
from zerorl.records import Episode, Problem, Turn
from zerorl.seeds import derive
from zerorl.spec.task import PromptSpec

_CHECKS = ("Wait, let me check:", "Wait, let me double-check:", "Let me verify:")


@dataclass(frozen=True)
class Student:
    """How the model that SFT trains is asked, and how it must answer."""

    spec: PromptSpec
    prompt: Prompt
    tokenizer: Any
    boxed: bool
    max_new_tokens: int

    def worked_solutions(self, problems: Sequence[Problem], traces: str, count: int, seed: int) -> list[Episode]:
        """Up to `count` examples. Those that a rollout could not finish are passed over."""
        examples: list[Episode] = []
        if not (worked := [problem for problem in problems if problem.solution or traces == "answers"]):
            raise ZerorlError(
                "The training problems have no worked solutions for SFT. Name their column with data.columns, "
                "or set sft.traces to answers, self or teacher."
            )
        for problem in worked:
            answer, working = (problem.solution, "") if problem.numbers else (problem.answer, problem.solution)
            if traces == "checked":
                working = _checked(working or "", answer or "", Random(derive("checked", seed, problem.question)))
            examples += self._example(
                problem, answer or "", "" if traces == "answers" else working or "", len(examples)
            )
            if len(examples) == count:
                break
        if not examples:
            raise ZerorlError(
                f"None of {len(worked):,} worked solutions ends within {self.max_new_tokens:,} tokens, before a stop "
                "string and with the right answer. Raise max_new_tokens, or check prompt.stop."
            )
        return examples

    def rewritten(self, attempts: Sequence[Episode]) -> list[Episode]:
        """A teacher's attempts, thinking included. Those that the student could not have written are left out."""
        examples = []
        for attempt in attempts:
            thinking, closed, _ = attempt.response.rpartition("</think>")
            working = re.sub(r"</?(?:think|answer)>", "", thinking + closed + own_text(attempt.response))
            examples += self._example(attempt.problem, attempt.verdict.extracted or "", working, attempt.group)
        return examples

    def _example(self, problem: Problem, answer: str, working: str, group: int) -> list[Episode]:
        """The response as RL would have it, or nothing if RL would cut it or mark it wrong."""
        prompt, text = self.prompt, write_response(self.spec, answer, working, self.boxed)
        ids = [*encode_text(self.tokenizer, text), *prompt.end_ids[:1]]
        if len(ids) > self.max_new_tokens or prompt.cut(text) != text:
            return []
        verdict = grade(text, problem)
        turn = Turn(prompt.encode(self.tokenizer, [problem.question])[0], ids, text, "end_token", 0.0)
        return [Episode(problem, group, [turn], verdict, prompt.well_formed(text, verdict))] if verdict.correct else []


def _checked(working: str, answer: str, rng: Random) -> str:
    """A third of the traces stay plain, a third check a right answer, and a third slip and then correct the slip."""
    kind, check = rng.choice(("plain", "check", "slip")), rng.choice(_CHECKS)
    working = re.sub(r"\n####.*\Z", "", working)
    if kind == "plain":
        return working
    if kind == "slip" and answer.isdecimal():
        wrong = str(abs(int(answer) + rng.choice((1, 2, 10)) * rng.choice((-1, 1))))
        slipped = re.sub(rf"(?s)(.*)(?<![\d.]){answer}(?!\d)", rf"\g<1>{wrong}", working, count=1)
        if slipped != working:
            return f"{slipped} The answer is {wrong}. {check} {working} That was a mistake."
    return f"{working} The answer is {answer}. {check} {working}"
