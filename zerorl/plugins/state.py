"""What a plug-in remembers from one step to the next, and how a resumed run gets it back.

State that a plug-in declares, with `state_dict` and `load_state_dict`, goes into the checkpoint. Of any other plug-in
the checkpoint holds only a digest, which tells whether it had state that is now lost.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.plugins import registry
from zerorl.plugins.fingerprint import fingerprint
from zerorl.plugins.loading import blaming, find_plugin
from zerorl.system.progress import say

HOW_TO_SAVE = (
    "Make it a class with state_dict() and load_state_dict(state), which the checkpoint then calls. "
    "For a cache, use functools.cache."
)
LOST = "lost"
INSTANTIATED = ("reward", "advantage", "loss", "collector", "callback", "metric")
"""The roles in which a class stands for one instance of it, made with no arguments."""


class PluginStates:
    """The plug-ins' states at the end of the last whole step, which is what a checkpoint holds."""

    def __init__(self, plugins: Mapping[str, str], made: Mapping[str, Any]) -> None:
        """`plugins` gives each one's role. `made` has those that the trainer has made an instance of, and ours."""
        self.plugins, self.objects = plugins, _objects(plugins) | dict(made)
        self.states = _declared_states(self.objects)
        self.digests = {name: self._digest(name) for name in plugins if name not in self.states}
        self.changing: set[str] = set()
        """The plug-ins that have been seen to change variables that they do not declare."""
        self.is_first_step = True

    def restore(self, saved: Mapping[str, Any], mended: Collection[str]) -> None:
        for name, digest in self.digests.items():
            if saved.get("digests", {}).get(name, digest) != digest and name not in mended:
                raise ZerorlError(
                    f"The {self.plugins[name]} {name} changed its own variables in training, and the checkpoint does "
                    f"not hold them, so the run cannot resume.\n{HOW_TO_SAVE} Then start a new run."
                )
        _load_states(self.objects, saved.get("states", {}))
        self.states = _declared_states(self.objects)

    def after_step(self, is_saved: bool) -> None:
        """A fingerprint may read a whole model, so one that has not changed so far is only taken for a checkpoint."""
        self.states = _declared_states(self.objects)
        for name in self.digests if is_saved or self.is_first_step else set(self.changing):
            if (digest := self._digest(name)) != self.digests[name] and name not in self.changing:
                self.changing.add(name)
                say(
                    f"Warning: the {self.plugins[name]} {name} changes its own variables, so another process could not "
                    f"resume this run. {HOW_TO_SAVE}"
                )
            self.digests[name] = digest
        self.is_first_step = False

    def within_step(self) -> None:
        """The run has stopped in the middle of a step. A change that is only seen now may be from an earlier one."""
        for name in self.digests.keys() - self.changing:
            if self._digest(name) != self.digests[name]:
                self.digests[name] = LOST

    def state_dict(self) -> dict[str, Any]:
        return {"states": self.states, "digests": self.digests}

    def _digest(self, name: str) -> str:
        """What is made from the policy may hold it, and the policy changes in every step."""
        plugin = self.objects[name]
        holds_policy = self.plugins[name] == "generator" or hasattr(plugin, "from_spec")
        return fingerprint(find_plugin(name, self.plugins[name]) if holds_policy else plugin).digest


@contextmanager
def keeping_states(plugins: Mapping[str, str]) -> Iterator[None]:
    """Put declared state back afterwards, so that no run leaves any to the next, and no evaluation to training."""
    states = _declared_states(objects := _objects(plugins))
    try:
        yield
    finally:
        _load_states(objects, states)


def _declared_states(objects: Mapping[str, Any]) -> dict[str, Any]:
    states = {}
    for name, plugin in objects.items():
        if _declares_state(plugin):
            with blaming(f"The plug-in {name}'s state_dict()"):
                states[name] = copy.deepcopy(plugin.state_dict())
    return states


def _load_states(objects: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    for name, plugin in objects.items():
        if name in states and _declares_state(plugin):
            with blaming(f"The plug-in {name}'s load_state_dict()"):
                plugin.load_state_dict(copy.deepcopy(states[name]))


def _objects(plugins: Mapping[str, str]) -> dict[str, Any]:
    return {name: _called(name, role) for name, role in plugins.items()}


def _called(name: str, role: str) -> Any:
    """The object that the trainer calls. An environment is made anew for each episode, so only its class has state."""
    plugin = registry.find_callable(role, name) if role in INSTANTIATED else find_plugin(name, role)
    return plugin.__self__ if _declares_state(getattr(plugin, "__self__", None)) else plugin


def _declares_state(plugin: Any) -> bool:
    return not isinstance(plugin, type) and hasattr(plugin, "state_dict") and hasattr(plugin, "load_state_dict")
