"""Reinforcement learning on a base language model with rule-based rewards.

The public interface is `__all__`, here and in `widgets`, `steps`, `envs`, `notebook` and `extend`. Each name is
imported on first use, so `import zerorl` is instant.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zerorl.analysis.markers import reflections
    from zerorl.errors import ZerorlError
    from zerorl.experiment.experiment import Experiment, run
    from zerorl.experiment.memory_plan import rehearse
    from zerorl.experiment.results import load_run
    from zerorl.experiment.selection import load_problems
    from zerorl.grading.grader import grade
    from zerorl.plugins.metrics import log_metric
    from zerorl.spec.loading import load_spec
    from zerorl.study.results import ablate, evaluate, load_study

__version__ = "0.1.0"
__all__ = [
    "Experiment",
    "ZerorlError",
    "ablate",
    "evaluate",
    "grade",
    "load_problems",
    "load_run",
    "load_spec",
    "load_study",
    "log_metric",
    "pretrain",
    "reflections",
    "rehearse",
    "run",
]
_HOMES = {
    "Experiment": "experiment.experiment",
    "ZerorlError": "errors",
    "ablate": "study.results",
    "evaluate": "study.results",
    "grade": "grading.grader",
    "load_problems": "experiment.selection",
    "load_run": "experiment.results",
    "load_spec": "spec.loading",
    "load_study": "study.results",
    "log_metric": "plugins.metrics",
    "reflections": "analysis.markers",
    "rehearse": "experiment.memory_plan",
    "run": "experiment.experiment",
}

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Linux maps each new tensor's memory a page at a time. Huge pages save a large model a sixth of a CPU step.
if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def __getattr__(name: str) -> Any:
    if name in ("widgets", "steps", "envs", "notebook"):
        return import_module(f"zerorl.{name}")
    if name in __all__ and name not in _HOMES:  # A method supplies it.
        return import_module("zerorl.plugins.registry").find("function", name)
    if name not in _HOMES:
        raise AttributeError(f"module 'zerorl' has no attribute '{name}'")
    globals()[name] = value = getattr(import_module(f"zerorl.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
