"""The seam for published methods. The core never names one.

A method is a package in `zerorl/methods/` whose `__init__.py` defines `METHOD`, or an entry point in the group
`zerorl.methods`. Its module is imported whenever a spec is loaded, so it declares settings and hooks only, and
imports everything else inside the hooks.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from zerorl.errors import ZerorlError, brief

if TYPE_CHECKING:
    from zerorl.analysis.outcome import Outcome
    from zerorl.analysis.summary import Summary
    from zerorl.experiment.evaluation import Evaluation
    from zerorl.generate.task import Task
    from zerorl.policy.model import Policy
    from zerorl.problems.funnel import Problems
    from zerorl.problems.samplers import Shuffle
    from zerorl.records import Episode, Problem
    from zerorl.report.exhibits import Addition
    from zerorl.spec.run import RunSpec
    from zerorl.spec.section import Section

FOLDER = Path(__file__).parent.parent / "methods"


class Method:
    """Every hook is optional. Unless it says otherwise, it is called only if `is_used`."""

    settings: ClassVar["type[Section] | None"] = None
    """The keys that it adds to the top of a spec."""
    sections: ClassVar[Mapping[str, "type[Section]"]] = {}
    """The sections that it adds to a spec. One with the name of a core section adds its keys to that section."""
    builtins: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    """The names that it adds, with their import paths, by kind: source, grader, stage, generator, environment, reward,
    advantage, loss, traces, corpus or widget. A generator is made from the spec and a folder, and a loss from the
    policy and the spec.
    """
    counts_markers: ClassVar[bool] = True
    """Whether reflection markers mean anything in its episodes."""
    trains: ClassVar[bool] = True
    """Whether its stage, if it has one, changes the weights."""

    def is_used(self, spec: "RunSpec") -> bool:
        return False

    def validate(self, spec: "RunSpec") -> None:
        """Raise a `ZerorlError` if the settings contradict each other. This runs whenever a spec is loaded."""

    def check(self, spec: "RunSpec") -> None:
        """Raise a `ZerorlError` if the run could not work. This runs for every run, before any weights load."""

    def idle_settings(self, spec: "RunSpec") -> Mapping[str, str]:
        """Called if the method is not used: the sections or keys that then do nothing, with the reason and the fix."""
        return {}

    def model_folder(self, spec: "RunSpec", needs_weights: bool) -> str | None:
        """If the method makes the model itself, its folder. Weights need only be there if they are asked for."""
        return None

    def model_identity(self, spec: "RunSpec") -> object:
        """If the model's files do not say which model it is, something that does."""
        return None

    def adapt_policy(self, spec: "RunSpec", policy: "Policy") -> None:
        """Change a model that has just been loaded, such as by giving it another attention."""

    def other_models(self, spec: "RunSpec") -> list[str]:
        """Called for every spec: the models that it uses besides the run's own. `spec.as_teacher` opens one."""
        return []

    def vision(self, model: str) -> Any:
        """Called for every model. If it can read images, an object with two methods.

        `ids(name)` gives an image's token ids, and `load(source, dtype)` a causal model that reads them. That model may
        have a function `save_whole(model, folder)`, which then takes the place of `save_pretrained`.
        """
        return None

    def as_teacher(self, spec: "RunSpec", teacher: str) -> "RunSpec | None":
        """If `teacher` is a name that only this method understands, the spec under which that model samples."""
        return None

    def extra_work(self, spec: "RunSpec") -> str:
        """What a forecast from the core's own steps leaves out, to follow the words "That leaves out"."""
        return ""

    def wording(self, spec: "RunSpec") -> Mapping[str, str]:
        """Replacements for the phrases that the core passes to `RunSpec.phrase`."""
        return {}

    def user_code(self, spec: "RunSpec") -> Mapping[str, str]:
        """The names of the user's plug-ins in the method's own section, each with its role."""
        return {}

    def conditions(self, spec: "RunSpec") -> Mapping[str, Any]:
        """The settings that change how an episode goes, so that scores are comparable only if they agree."""
        return {}

    def env_arguments(self, spec: "RunSpec") -> Mapping[str, Any]:
        """The arguments with which the built-in environment that the spec names is made."""
        return {}

    def problems(
        self, spec: "RunSpec", train: "Problems", sets: dict[str, "Problems"], needs_gold: bool
    ) -> tuple["Problems", dict[str, "Problems"]]:
        """The training problems and the evaluation sets, given those that the core's own settings name."""
        return train, sets

    def sampler(self, spec: "RunSpec", problems: Sequence["Problem"]) -> "Shuffle | None":
        """The sampler to use where `grpo.sampler` is not set. Its first epoch is also the order of the other stages."""
        return None

    def task(self, spec: "RunSpec", policy: Callable[[], "Policy"]) -> "Task | None":
        """A task to use in place of answering each problem once."""
        return None

    def at_step(self, spec: "RunSpec", step: int) -> "RunSpec":
        """The settings under which the rollout of a GRPO step is sampled and rewarded."""
        return spec

    def advantage(self, spec: "RunSpec") -> Callable[[list["Episode"]], Any] | None:
        """An advantage function to use in place of the one that `grpo.advantage` names."""
        return None

    def metrics(self, spec: "RunSpec", episodes: Sequence["Episode"]) -> Mapping[str, float]:
        """Further metrics of a rollout or of a greedy evaluation."""
        return {}

    def evaluate(self, evaluation: "Evaluation") -> Mapping[str, float]:
        """Evaluate the model in a further way, and return the metrics."""
        return {}

    def headline(self, summary: "Summary") -> str:
        """What a run has shown, in one sentence, if that is not its accuracy."""
        return ""

    def run_report(self, summary: "Summary") -> "Addition | None":
        return None

    def study_report(self, outcome: "Outcome") -> "Addition | None":
        return None

    def study_verdict(self, outcome: "Outcome") -> str:
        """A sentence that must stand beside the study's verdict."""
        return ""


@cache
def installed_methods() -> list[Method]:
    names = [module.name for module in pkgutil.iter_modules([str(FOLDER)])]
    ours = [import_module(f"zerorl.methods.{name}").METHOD for name in names]
    return ours + [_load(entry) for entry in sorted(entry_points(group="zerorl.methods"), key=lambda entry: entry.name)]


def _load(entry: EntryPoint) -> Method:
    try:
        return entry.load()
    except Exception as error:  # Importing runs another package's code.
        raise ZerorlError(
            f"Cannot load the method {entry.name} from {entry.value}: {type(error).__name__}: {brief(error)}.\n"
            "Fix or uninstall its package."
        ) from error


def method_builtins(kind: str) -> dict[str, str]:
    """The names that methods add to one kind of plug-in, each with its import path."""
    return {name: path for method in installed_methods() for name, path in method.builtins.get(kind, {}).items()}


def vision_of(model: str) -> Any:
    """How `model` reads images, or None if it reads only text."""
    return next(filter(None, (method.vision(model) for method in installed_methods())), None)


def load_builtin(kind: str, name: str) -> Any:
    return pkgutil.resolve_name(method_builtins(kind)[name])
