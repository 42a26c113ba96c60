"""Tell whether a change to the grader matters to a run, by grading its stored responses again."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

from zerorl.analysis.metrics import accuracy, describe
from zerorl.grading.version import GRADER_DIGEST
from zerorl.inference.task import Task
from zerorl.store.episodes import to_episode
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import write_lines

GRADED_AS_WRITTEN = ("greedy", "sampled", "few_shot", "training")
"""The modes in which an episode's verdict is on its whole response."""


def regrading_change(folder: RunFolder, task: Callable[[], Task]) -> str | None:
    """The first verdict that today's grader would not give. If there is none, the run is what it would be today."""
    if (recorded := folder.info().get("grader")) == GRADER_DIGEST:
        return None
    for mode in GRADED_AS_WRITTEN:
        for episode in map(to_episode, folder.episode_rows(f"*-{mode}")):
            then = episode.verdict
            if not episode.problem.answer or then.outcome in ("timeout", "error"):
                continue
            if (now := task().regrade(episode)) is None:
                return recorded and "the environment may call it, so its verdicts cannot be compared"
            if (now.correct, now.strict) != (then.correct, then.strict):
                return f"the response {episode.response[-60:]!r} was {then.outcome}, and is now {now.outcome}"
    return None


def regrade_evaluations(folder: RunFolder, task: Task) -> None:
    """Before a run goes on under another grader, so that its scores before and after training can be compared."""
    rows = list(map(dict, folder.metrics()))
    for row, name, mode in product(rows, task.sets, ("greedy", "sampled", "few_shot")):
        if (metric := f"eval/{name}/{'pass@1' if mode == 'sampled' else mode}") in row:
            episodes = folder.episodes(row["step"], name, mode)
            episodes = [replace(episode, verdict=task.regrade(episode) or episode.verdict) for episode in episodes]
            folder.write_episodes(row["step"], name, mode, episodes)
            row[metric] = accuracy(episodes)
            row |= describe(episodes, f"eval/{name}") if mode == "greedy" else {}
    write_lines(folder.path / "metrics.jsonl", rows)
