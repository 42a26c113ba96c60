"""The registry, from a kind and a name to a component: the core's own, a method's, or a user's `module:name`.

`docs/methods.md` lists the kinds, and how each is called.
"""

import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.plugins.loading import find_plugin, instance_of
from zerorl.plugins.methods import Method, installed_methods

CORE = {
    "family": {name: f"zerorl.problems.{name}:draft" for name in ("stories", "riddles", "arithmetic", "countdown")},
    "stage": {name: f"zerorl.experiment.{name}_stage:run_{name}" for name in ("sft", "grpo", "load")},
    "engine": {"zerorl": "zerorl.experiment.grpo_stage:take_steps"},
    "generator": {"local": "zerorl.inference.local:LocalGenerator"},
    "advantage": {name: f"zerorl.train.advantages:{name}" for name in ("normalized", "centered", "leave_one_out")},
    "loss": {name: f"zerorl.train.losses:{name}" for name in ("ppo", "gspo", "cispo")},
    "optimizer": {name: f"zerorl.train.optimizers:{name}" for name in ("adamw", "adamw_8bit", "sgd", "muon")},
    "model": {"default": "zerorl.experiment.build:pretrained"},
}


@cache
def names(kind: str) -> dict[str, Any]:
    """The registered names of one kind, each with its component or the import path of that."""
    found: dict[str, Any] = dict(CORE.get(kind, {}))
    for method in installed_methods():
        entries = method.provides.get(kind)
        for name, target in entries.items() if isinstance(entries, Mapping) else ():
            if name in found:
                raise ZerorlError(f"The method {method.name} has a {kind} called '{name}', and that name is taken.")
            found[name] = _absolute(target, method)
    return found


def find(kind: str, name: str) -> Any:
    """The component that is registered as `name`, or else the user's `module:name`."""
    return _load(names(kind)[name]) if name in names(kind) else find_plugin(name, kind)


def find_callable(kind: str, name: str) -> Any:
    """As `find`, but a class stands for one instance of it that is kept for the run, unless it has `from_spec`."""
    return instance_of(find(kind, name), f"The {kind} {name}")


def provided(kind: str, methods: Iterable[Method]) -> list[Any]:
    """The components of one kind that take effect in a run which uses `methods`."""
    return [_load(_absolute(method.provides[kind], method)) for method in providers(kind, methods)]


def replacement(kind: str, methods: Iterable[Method]) -> Any:
    """As `provided`, for a kind of which a run has only one. None leaves the core's own in place."""
    if len(rivals := providers(kind, methods)) > 1:
        raise ZerorlError(f"The methods {rivals[0].name} and {rivals[1].name} each have their own {kind}. Use one.")
    return provided(kind, rivals)[0] if rivals else None


def providers(kind: str, methods: Iterable[Method]) -> list[Method]:
    return [method for method in methods if not isinstance(method.provides.get(kind, {}), Mapping)]


def _absolute(target: Any, method: Method) -> Any:
    is_relative = isinstance(target, str) and target.startswith(".")
    return f"{sys.modules[type(method).__module__].__package__}{target}" if is_relative else target


def _load(target: Any) -> Any:
    return resolve_name(target) if isinstance(target, str) else target
