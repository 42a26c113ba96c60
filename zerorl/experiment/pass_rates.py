"""How often the untrained model solves each problem: a difficulty for data that has no levels."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from zerorl.experiment.identity import problems_digest
from zerorl.inference.generator import Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.inference.task import Task
from zerorl.model.policy import Policy
from zerorl.plugins.loading import record_code
from zerorl.plugins.opened_files import changed_files, files_read
from zerorl.records import Episode, Problem, groups
from zerorl.seeds import derive
from zerorl.system.files import cache_folder, write_text
from zerorl.system.locks import exclusive
from zerorl.system.progress import bar

SAVE_EVERY = 128


def pass_rates(
    task: Task,
    policy: Callable[[], Policy],
    samples: int,
    sampling: Sampling,
    reward: Callable[[list[Episode]], None] | None,
    key: str,
    plugins: Mapping[str, str],
) -> dict[Problem, float]:
    """Each training problem's rate, cached under `key`. `policy` is called only if some are not in the cache."""
    problems, code, file = task.train, record_code(plugins), cache_folder() / "pass-rates" / f"{key}.json"
    keys = {problem: problems_digest([replace(problem, id="")], bool(code))[:16] for problem in problems}
    with exclusive(file):
        rates, files = _cached(file)
        missing = [problem for problem in problems if keys[problem] not in rates]
        for start in range(0, len(missing), SAVE_EVERY):
            chunk = missing[start : start + SAVE_EVERY]
            with bar("pass rates", len(missing) * samples, start * samples) as shown:
                seed = derive("pass rate", sampling.seed, f"{derive(chunk[0].question, chunk[0].answer):016x}")
                seeded = replace(sampling, seed=seed)
                episodes = task.rollout(LocalGenerator(policy()), chunk, samples, seeded, shown.update)
            if reward:
                reward(episodes)
            rates |= {keys[g[0].problem]: sum(e.verdict.correct for e in g) / samples for g in groups(episodes)}
            files |= {path: digest for found in code.values() for path, digest in files_read(found).items()}
            write_text(file, json.dumps({"rates": rates, "files": files}))
    return {problem: rates[keys[problem]] for problem in problems}


def _cached(file: Path) -> tuple[dict[str, float], dict[str, str]]:
    """The rates, and the files that plug-ins opened while they were measured."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        cached = json.loads(file.read_text())
        if not changed_files(cached["files"]):
            return cached["rates"], cached["files"]
    return {}, {}
