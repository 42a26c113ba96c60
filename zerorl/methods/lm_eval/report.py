"""The harness's two scores, beside the one that zerorl's grader gives the same responses."""

from collections.abc import Callable
from functools import partial

import zerorl
from zerorl.extend import Episode, Problem, Verdict
from zerorl.extend.problems import set_name
from zerorl.extend.reporting import Addition, Arm, Cell, Outcome, Share, Summary, Table, mean_score, section
from zerorl.methods.lm_eval.gsm8k import FEW_SHOT_SEED, FILTERS, MAX_NEW_TOKENS, NAME, ROWS, SHOTS, grade

SET = set_name(NAME)
NOTE = (
    f"The task gsm8k, version 3.0, of lm-evaluation-harness: {SHOTS} examples drawn with seed {FEW_SHOT_SEED}, no chat "
    f"template, greedy decoding and at most {MAX_NEW_TOKENS} new tokens, whatever the run's own prompt and limit are. "
    f"Elsewhere in this report, accuracy on {SET} is strict-match. The whole test set has {ROWS['test']:,} problems."
)
GRADERS: dict[str, Callable[[str, Problem], Verdict]] = {score: partial(grade, score=score) for score in FILTERS}
GRADERS["zerorl's grader"] = lambda response, problem: zerorl.grade(response, problem.answer, problem.question)


def of_run(run: Summary) -> Addition | None:
    arm = Arm(run.model, {run.spec.seed: run})
    if not run.spec.last_step:
        return _section([_row(run.model, arm)])
    trained = [_row("Trained", arm)] if SET in run.sizes and run.after(SET) else []
    return _section([_row(run.start_label, arm, at_start=True), *trained])


def of_study(outcome: Outcome) -> Addition | None:
    return _section([_row(arm.name, arm) for arm in outcome.arms.values()])


def _section(rows: list[dict[str, Cell]]) -> Addition | None:
    table = Table("lm-eval", list(filter(None, rows)))
    return section("GSM8K, as lm-evaluation-harness scores it", NOTE, [table], []) if table else None


def _row(label: str, arm: Arm, at_start: bool = False) -> dict[str, Cell]:
    """Empty if the arm has no responses to the set."""
    row: dict[str, Cell] = {}
    for title, grader in GRADERS.items():
        found = arm.scores(SET, score=partial(_is_right, grader), at_start=at_start).to_numpy(float)
        row |= {"Model": label, "Problems": found.shape[1], title: Share(mean_score(found))} if found.size else {}
    return row


def _is_right(grader: Callable[[str, Problem], Verdict], group: list[Episode]) -> bool:
    return grader(group[0].response, group[0].problem).correct
