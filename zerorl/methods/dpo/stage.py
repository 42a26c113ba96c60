"""The DPO stage of a run: find pairs of a won and a lost episode, and learn to prefer the won one."""

import time

from zerorl import Experiment
from zerorl.extend import UNGRADED, Episode, ZerorlError, groups, registry
from zerorl.extend.running import Sampling, read_episodes, write_episodes
from zerorl.extend.training import LocalGenerator
from zerorl.methods.dpo.trainer import train_on_pairs


def run_dpo(experiment: Experiment) -> None:
    spec, folder, began = experiment.spec, experiment.folder, time.perf_counter()
    scratch = folder.scratch("dpo")
    folder.rewind(spec.sft_steps)
    if not (scratch / "pairs.jsonl").exists():
        write_episodes(scratch / "pairs.jsonl", _pairs(experiment))
    episodes, seconds = read_episodes(scratch / "pairs.jsonl"), time.perf_counter() - began
    rows = train_on_pairs(experiment.policy, groups(episodes), spec, scratch)
    rows[0] |= {"dpo/pairs": len(episodes) // 2, "time/traces": seconds}
    rows[-1] |= experiment.evaluate(spec.last_step)
    folder.write_episodes(spec.sft_steps + 1, "train", "dpo", episodes)
    folder.log(*(row | {"step": spec.sft_steps + row["step"]} for row in rows))


def _pairs(experiment: Experiment) -> list[Episode]:
    """Of each problem that has both, the first right and finished attempt and then the first wrong one."""
    spec, task, dpo = experiment.spec, experiment.task, experiment.spec.dpo
    problems = task.order(spec)[: 2 * dpo.steps * dpo.pairs_per_step]
    if dpo.pairs == "samples":
        sampling = Sampling(spec.max_new_tokens, dpo.temperature, spec.seed)
        attempts = task.attempts(LocalGenerator(experiment.policy), problems, dpo.samples, sampling, "attempts for DPO")
    else:
        attempts = registry.find("traces", dpo.pairs)(experiment, problems, spec.sft_steps)
    pairs = []
    for group in groups(episode for episode in attempts if episode.verdict.outcome not in UNGRADED):
        won = [episode for episode in group if episode.verdict.correct and not episode.truncated]
        lost = [episode for episode in group if not episode.verdict.correct]
        pairs += [won[0], lost[0]] if won and lost else []
    if not pairs:
        raise ZerorlError(
            f"None of {len(problems):,} problems has both a right and a wrong attempt, so DPO has nothing to learn "
            "from. Allow more attempts (dpo.samples), or choose problems that the model solves sometimes."
        )
    return pairs
