"""The harness's task `gsm8k`, version 3.0, with its default seed: its prompts, its stops and its two scores.

`benchmarks/lm_eval_agreement.py` holds all of this to the harness itself.
"""

import re
from collections.abc import Sequence
from random import Random
from statistics import fmean

from zerorl.extend import DataSpec, Episode, Form, Problem, Verdict, ZerorlError, derive
from zerorl.extend.problems import MAX_ANSWER, read_source
from zerorl.methods.lm_eval import KIND

NAME = f"{KIND}:gsm8k"
ROWS = {"train": 7473, "test": 1319}
SHOTS = 5
FEW_SHOT_SEED = 1234
STOP = ("Question:", "</s>", "<|im_end|>")
MAX_NEW_TOKENS = 256
FILTERS = {
    "strict-match": (re.compile(r"#### (-?[0-9.,]+)"), 0),
    "flexible-extract": (re.compile(r"(-?[$0-9.,]{2,}|-?[0-9]+)"), -1),
}
"""For each score, the pattern of an answer, and which of its matches is taken."""


def load(name: str, data: DataSpec, split: str) -> list[Problem]:
    """Each problem has examples of its own. One random stream draws them all, in the order of the test set."""
    if name != "gsm8k":
        raise ZerorlError(f"zerorl has no protocol {KIND}:{name}. The only one is {NAME}.")
    if split != "test":
        raise ZerorlError(f"{NAME} is only for eval.sets. To train on GSM8K, name gsm8k.")
    train, rng, problems = _rows("train", data), Random(FEW_SHOT_SEED), []
    for doc_id, (question, solution) in enumerate(_rows("test", data)):
        examples = "".join(f"Question: {q}\nAnswer: {a}\n\n" for q, a in rng.sample(train, SHOTS))
        prompt, gold = f"{examples}Question: {question}\nAnswer:", _comparable(solution.rpartition("#### ")[2])
        grader = f"{NAME}:{derive(prompt):x}"  # With that digest, other examples make another problem.
        problems.append(Problem(str(doc_id), question, gold, grader=grader, source_columns={"prompt": prompt}))
    return problems


def is_in_protocol(problem: Problem) -> bool:
    return (problem.grader or "").startswith(f"{NAME}:")


def grade(response: str, problem: Problem, score: str = "strict-match") -> Verdict:
    """Answers are compared as text, so `18.0` is not `18`, and a response that was cut off is read like any other."""
    pattern, taken = FILTERS[score]
    if not (found := pattern.findall(response)):
        return Verdict("no_answer", None, f"lm-evaluation-harness's {score} finds no answer")
    is_right = _comparable(found[taken]) == problem.answer
    reason = f"{'the same text as' if is_right else 'not the text of'} the gold answer, by {score}"
    form: Form | None = "hashes" if score == "strict-match" else None
    return Verdict("correct" if is_right else "wrong", found[taken][:MAX_ANSWER], reason, form)


def scores(episodes: Sequence[Episode]) -> dict[str, float]:
    if not all(is_in_protocol(episode.problem) for episode in episodes):
        return {}
    return {score: fmean(grade(e.response, e.problem, score).correct for e in episodes) for score in FILTERS}


def _comparable(answer: str) -> str:
    return re.sub(r"[,$]", "", answer).removesuffix(".")


def _rows(split: str, data: DataSpec) -> list[tuple[str, str]]:
    """The questions and worked answers exactly as they are published. One row less would change every draw."""
    problems = read_source(f"gsm8k:{split}", DataSpec(folder=data.folder, unwrap=False))
    rows = [(p.source_columns.get("question"), p.source_columns.get("answer")) for p in problems]
    whole = [(question, answer) for question, answer in rows if question and "#### " in str(answer)]
    if len(whole) != ROWS[split]:
        raise ZerorlError(
            f"{NAME} needs GSM8K's {ROWS[split]:,} {split} rows as published, each with a question and an answer that "
            f"ends in ####. {problems.source} has {len(whole):,} such rows."
        )
    return [(str(question), str(answer)) for question, answer in whole]
