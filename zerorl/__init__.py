"""Reinforcement learning on a base language model with rule-based rewards.

The public interface is `__all__`, here and in `widgets`, `steps`, `envs` and `notebook`. Each name is imported on first
use, so `import zerorl` is instant.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zerorl.errors import ZerorlError
    from zerorl.experiment import Experiment, run
    from zerorl.grading.grader import grade
    from zerorl.markers import reflections
    from zerorl.results import load_run
    from zerorl.selection import load_problems
    from zerorl.settings import load_spec
    from zerorl.study.results import ablate, load_study

__version__ = "0.1.0"
__all__ = [
    "Experiment",
    "ZerorlError",
    "ablate",
    "grade",
    "load_problems",
    "load_run",
    "load_spec",
    "load_study",
    "reflections",
    "run",
]
_HOMES = {
    "Experiment": "experiment",
    "ZerorlError": "errors",
    "ablate": "study.results",
    "grade": "grading.grader",
    "load_problems": "selection",
    "load_run": "results",
    "load_spec": "settings",
    "load_study": "study.results",
    "reflections": "markers",
    "run": "experiment",
}

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name in ("widgets", "steps", "envs"):
        return import_module(f"zerorl.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'zerorl' has no attribute '{name}'")
    globals()[name] = value = getattr(import_module(f"zerorl.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
