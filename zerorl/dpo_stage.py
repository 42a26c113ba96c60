"""The DPO stage of a run: find pairs of a won and a lost episode, and learn to prefer the won."""

import time

from zerorl.errors import ZerorlError
from zerorl.evaluation import Evaluation
from zerorl.policy.model import Policy
from zerorl.records import UNGRADED, Episode, groups
from zerorl.search_stage import SearchStage
from zerorl.spec import RunSpec
from zerorl.store import RunFolder, read_episodes, write_episodes
from zerorl.task import Task
from zerorl.train.dpo import prefer
from zerorl.train.offline import sequences


def run_dpo(spec: RunSpec, task: Task, folder: RunFolder, policy: Policy) -> None:
    """`dpo/` holds what a broken stage resumes from. The caller removes it once the model is saved."""
    scratch, began = folder.path / "dpo", time.perf_counter()
    folder.rewind(spec.sft_steps)
    if not (scratch / "pairs.jsonl").exists():
        write_episodes(scratch / "pairs.jsonl", _pairs(spec, task, folder, policy))
    episodes, seconds = read_episodes(scratch / "pairs.jsonl"), time.perf_counter() - began
    rows = prefer(policy, groups(episodes), spec, scratch)
    rows[0] |= {"dpo/pairs": len(episodes) // 2, "time/traces": seconds}
    rows[-1] |= Evaluation(spec, task, folder, lambda: policy, spec.last_step).run()
    folder.write_episodes(spec.sft_steps + 1, "train", "dpo", episodes)
    folder.log(*(row | {"step": spec.sft_steps + row["step"]} for row in rows))


def _pairs(spec: RunSpec, task: Task, folder: RunFolder, policy: Policy) -> list[Episode]:
    """Of each problem that has both, the first right and finished attempt and then the first wrong one."""
    dpo = spec.dpo
    problems = task.order(spec)[: 2 * dpo.steps * dpo.pairs_per_step]
    if dpo.pairs == "search":
        attempts = SearchStage(spec, task, lambda: policy, folder.search(spec.sft_steps)).attempts(problems)
    else:
        how = {"samples": dpo.samples, "temperature": dpo.temperature}
        attempts = task.attempts(lambda: policy, spec, problems, "attempts for DPO", **how)
    pairs = []
    for group in groups(e for e in attempts if e.verdict.outcome not in UNGRADED and len(sequences(e, True)) == 1):
        won = [episode for episode in group if episode.verdict.correct and not episode.truncated]
        lost = [episode for episode in group if not episode.verdict.correct]
        pairs += [won[0], lost[0]] if won and lost else []
    if not pairs:
        advice = " A transcript that agent.history or agent.context_tokens cut cannot be used." * bool(spec.agent.env)
        raise ZerorlError(
            f"None of {len(problems):,} problems has both a right and a wrong attempt, so DPO has nothing to learn "
            f"from. Raise {'search.budgets' if dpo.pairs == 'search' else 'dpo.samples'}, or choose problems that the "
            f"model solves sometimes.{advice}"
        )
    return pairs
