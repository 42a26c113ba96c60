"""A method is a package that adds settings and components. The core never names one.

It is a folder of `zerorl/methods/` whose `__init__.py` defines `METHOD`, or an entry point in the group
`zerorl.methods`. That module is imported whenever a spec is loaded, so it names its components by import path.
"""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from zerorl.errors import ZerorlError, brief

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec

REMOVED_HOOKS = {"builtins", "task", "problems", "advantage", "metrics", "evaluate", "model_folder", "adapt_policy"}
REMOVED_HOOKS |= {"user_code", "other_models", "run_report", "study_report", "study_verdict", "headline", "settings"}
"""A method that has one of these would otherwise run without it, and give a wrong result."""


class Method:
    """Every member is optional."""

    name: str
    """That of its folder or its entry point."""
    sections: ClassVar[Mapping[str, Any]] = {}
    """Its settings, by section. The name of a core section adds keys to that, and "" adds them to the top level."""
    provides: ClassVar[Mapping[str, Any]] = {}
    """Its components, by kind. Each is an object or an import path, which may be relative, as in `.stage:run`.

    A mapping gives names that a setting can choose. Anything else takes effect in every run that uses the method.
    """
    requires: ClassVar[tuple[str, ...]] = ()
    """The methods without which it is not loaded."""
    switch: ClassVar[str] = ""
    """The setting that turns it on, such as `tools=python`. If given, its settings are refused in any other run."""
    conditions: ClassVar[tuple[str, ...]] = ()
    """The keys and sections that change how an episode goes. Scores are comparable only if these agree."""

    def is_used(self, spec: "RunSpec") -> bool:
        return False

    def validate(self, spec: "RunSpec") -> None:
        """Raise a `ZerorlError` if settings contradict each other. This is called for every spec, as it is loaded."""

    def check(self, spec: "RunSpec") -> None:
        """Raise a `ZerorlError` if the run could not work. This is called for every run, before any weights load."""

    def at_step(self, spec: "RunSpec", step: int) -> "RunSpec":
        """The settings under which a GRPO step samples and scores, in a run that uses the method."""
        return spec


@cache
def installed_methods() -> list[Method]:
    folders = pkgutil.iter_modules([str(Path(__file__).parent.parent / "methods")])
    found = {folder.name: import_module(f"zerorl.methods.{folder.name}").METHOD for folder in folders}
    found |= {entry.name: _load(entry) for entry in sorted(entry_points(group="zerorl.methods"), key=str)}
    for name, method in found.items():
        method.name = name
        if unknown := sorted(REMOVED_HOOKS.intersection(dir(method))):
            raise ZerorlError(f"The method {name} has `{unknown[0]}`, which is not called. Declare it in `provides`.")
    return [method for method in found.values() if found.keys() >= set(method.requires)]


def _load(entry: EntryPoint) -> Method:
    try:
        return entry.load()
    except Exception as error:  # Importing runs another package's code.
        raise ZerorlError(
            f"Cannot load the method {entry.name} from {entry.value}: {type(error).__name__}: {brief(error)}.\n"
            "Fix or uninstall its package."
        ) from error
