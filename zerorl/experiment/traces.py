"""Worked solutions and a teacher's traces, as the responses that SFT imitates."""

import re
from collections.abc import Sequence
from random import Random
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.generate.generator import encode_text
from zerorl.generate.task import Task
from zerorl.grading.grader import grade
from zerorl.grading.own_text import own_text
from zerorl.policy.pretrained import end_ids, load_tokenizer
from zerorl.policy.prompt import Prompt, build_prompt, write_response
from zerorl.records import Episode, Problem, Turn
from zerorl.seeds import derive
from zerorl.spec.run import RunSpec
from zerorl.spec.task import PromptSpec

_CHECKS = ("Wait, let me check:", "Wait, let me double-check:", "Let me verify:")


def written_examples(spec: RunSpec, problems: Sequence[Problem], prompt: Prompt, count: int) -> list[Episode]:
    """Up to `count` worked solutions in the prompt's format. Those that a rollout could not finish are passed over."""
    tokenizer, examples = load_tokenizer(spec.pretrained()), list[Episode]()
    is_bare = spec.sft.traces == "answers"
    worked = [problem for problem in problems if problem.solution or is_bare]
    if not worked:
        raise ZerorlError(
            f"{spec.data.source} has no worked solutions for SFT. Name their column with data.columns, "
            "or set sft.traces to answers, self or teacher."
        )
    for problem in worked:
        answer, working = (problem.solution, "") if problem.numbers else (problem.answer, problem.solution)
        if spec.sft.traces == "checked":
            working = _checked(working or "", answer or "", Random(derive("checked", spec.seed, problem.question)))
        text = write_response(spec.prompt, answer or "", "" if is_bare else working or "", spec.reward.is_strict)
        examples += _example(problem, text, prompt, tokenizer, spec.max_new_tokens, len(examples))
        if len(examples) == count:
            break
    if not examples:
        raise ZerorlError(
            f"None of {len(worked):,} worked solutions ends within {spec.max_new_tokens:,} tokens, before a stop "
            "string and with the right answer. Raise max_new_tokens, or check prompt.stop."
        )
    return examples


def in_student_format(spec: RunSpec, attempts: Sequence[Episode], prompt: Prompt) -> list[Episode]:
    """A teacher's attempts as examples in the student's prompt. Those that it could not have written are left out."""
    tokenizer, examples = load_tokenizer(spec.pretrained()), []
    for attempt in attempts:
        text = _rewritten(attempt, spec.prompt, spec.reward.is_strict)
        examples += _example(attempt.problem, text, prompt, tokenizer, spec.max_new_tokens, attempt.group)
    return examples


def teachers_task(task: Task, teacher: RunSpec) -> Task:
    """A teacher is asked through its chat template if it has one, and otherwise as the student is."""
    tokenizer = load_tokenizer(teacher.pretrained())
    asked = PromptSpec(style="chat") if tokenizer.chat_template else teacher.prompt
    return task.for_teacher(teacher, build_prompt(asked, tokenizer, end_ids(teacher.pretrained())), tokenizer)


def _rewritten(episode: Episode, prompt: PromptSpec, boxed: bool) -> str:
    """A teacher's trace, thinking included, as the working of a response in the student's format."""
    thinking, closed, _ = episode.response.rpartition("</think>")
    working = re.sub(r"</?(?:think|answer)>", "", thinking + closed + own_text(episode.response))
    return write_response(prompt, episode.verdict.extracted or "", working, boxed)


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


def _example(problem: Problem, text: str, prompt: Prompt, tokenizer: Any, max_tokens: int, group: int) -> list[Episode]:
    """The response as RL would have it, ending on the same token; or nothing, if RL would cut it or mark it wrong."""
    ids = [*encode_text(tokenizer, text), *prompt.end_ids[:1]]
    if len(ids) > max_tokens or prompt.cut(text) != text:
        return []
    verdict = grade(text, problem)
    turn = Turn(prompt.encode(tokenizer, [problem.question])[0], ids, text, "end_token", 0.0)
    return [Episode(problem, group, [turn], verdict, prompt.well_formed(text, verdict))] if verdict.correct else []
