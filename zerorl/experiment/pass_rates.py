"""How often the untrained model solves each problem: a difficulty for data that has no levels."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from zerorl.experiment.identity import acting_plugins, episodes_key, problems_digest
from zerorl.generate.generator import Sampling
from zerorl.generate.local import LocalGenerator
from zerorl.generate.task import Task
from zerorl.plugins.loading import record_code
from zerorl.plugins.opened_files import changed_files, files_read
from zerorl.plugins.state import keeping_states
from zerorl.policy.model import Policy
from zerorl.records import Problem, groups
from zerorl.rewards.scoring import assign_rewards
from zerorl.seeds import derive
from zerorl.spec.run import RunSpec
from zerorl.system.files import cache_folder, write_text
from zerorl.system.locks import exclusive
from zerorl.system.progress import bar

SAVE_EVERY = 128


def pass_rates(
    problems: Sequence[Problem], spec: RunSpec, task: Task, policy: Callable[[], Policy]
) -> dict[Problem, float]:
    """Each problem's rate at the training temperature. `policy` is called only if some are not in the cache."""
    samples, grpo = spec.data.pass_rate_samples, spec.grpo
    sampling = Sampling(spec.max_new_tokens, grpo.temperature, spec.data.seed, grpo.top_p, grpo.top_k)
    roles = () if problems[0].answer else ("reward",)  # Without gold answers, a reward may say what is right.
    code = record_code(acting_plugins(spec, roles))
    file = cache_folder() / "pass-rates" / f"{episodes_key(spec, task.prompt, samples, sampling, roles=roles)}.json"
    keys = {problem: problems_digest([replace(problem, id="")], bool(code))[:16] for problem in problems}
    with exclusive(file):
        rates, files = _cached(file)
        missing = [problem for problem in problems if keys[problem] not in rates]
        for start in range(0, len(missing), SAVE_EVERY):
            chunk = missing[start : start + SAVE_EVERY]
            with bar("pass rates", len(missing) * samples, start * samples) as shown:
                seed = derive("pass rate", spec.data.seed, f"{derive(chunk[0].question, chunk[0].answer):016x}")
                seeded = replace(sampling, seed=seed)
                episodes = task.rollout(LocalGenerator(policy()), chunk, samples, seeded, shown.update)
            if roles:
                with keeping_states(spec.user_code):
                    assign_rewards(episodes, spec, prompt=task.prompt)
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
