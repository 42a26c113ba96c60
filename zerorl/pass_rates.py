"""How often the untrained model solves each problem: a difficulty for data that has no levels."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from zerorl import __version__
from zerorl.files import write_text
from zerorl.policy.model import Policy
from zerorl.policy.pretrained import model_identity
from zerorl.policy.prompt import Prompt
from zerorl.progress import bar
from zerorl.records import Problem, groups
from zerorl.rollout import rollout
from zerorl.seeds import derive
from zerorl.shared import turn_at
from zerorl.spec import RunSpec

SAVE_EVERY = 128


def cache_folder() -> Path:
    return Path(
        os.environ.get("ZERORL_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "zerorl")
    ).expanduser()


def pass_rates(
    problems: Sequence[Problem], spec: RunSpec, prompt: Prompt, policy: Callable[[], Policy]
) -> dict[Problem, float]:
    """Each problem's rate at the training temperature. `policy` is called only if some are not in the cache."""
    samples, temperature = spec.data.pass_rate_samples, spec.grpo.temperature
    setting = (
        __version__,
        model_identity(spec.model),
        prompt,
        samples,
        temperature,
        spec.max_new_tokens,
        spec.data.seed,
    )
    file = cache_folder() / "pass-rates" / f"{derive(setting):016x}.json"
    keys = {problem: f"{derive(problem.question, problem.answer):016x}" for problem in problems}
    with turn_at(file):
        try:
            rates = dict(json.loads(file.read_text()))
        except (OSError, ValueError, TypeError):
            rates = {}
        missing = [problem for problem in problems if keys[problem] not in rates]
        for start in range(0, len(missing), SAVE_EVERY):
            chunk = missing[start : start + SAVE_EVERY]
            with bar("pass rates", len(missing) * samples, start * samples) as shown:
                episodes = rollout(
                    policy(),
                    prompt,
                    chunk,
                    samples=samples,
                    max_new_tokens=spec.max_new_tokens,
                    temperature=temperature,
                    seed=derive("pass rate", spec.data.seed, keys[chunk[0]]),
                    progress=shown.update,
                )
            rates |= {keys[g[0].problem]: sum(e.verdict.correct for e in g) / samples for g in groups(episodes)}
            write_text(file, json.dumps(rates))
    return {problem: rates[keys[problem]] for problem in problems}
