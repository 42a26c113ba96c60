"""What a plug-in remembers from one step to the next, and how a resumed run gets it back.

State that a plug-in declares, with `state_dict` and `load_state_dict`, goes into the checkpoint. Of any other plug-in
the checkpoint holds only a digest, which tells whether it had state that is now lost.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.plugins.fingerprint import fingerprint
from zerorl.plugins.loading import blaming, find_callable, find_plugin
from zerorl.system.progress import say

HOW_TO_SAVE = (
    "Make it a class with state_dict() and load_state_dict(state), which the checkpoint then calls. "
    "For a cache, use functools.cache."
)
LOST = "lost"


class PluginStates:
    """The plug-ins' states at the end of the last whole step, which is what a checkpoint holds."""

    def __init__(self, plugins: Mapping[str, str]) -> None:
        self.plugins, self.states = plugins, _declared_states(plugins)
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
        _load_states(self.plugins, saved.get("states", {}))
        self.states = _declared_states(self.plugins)

    def after_step(self, is_saved: bool) -> None:
        """A fingerprint may read a whole model, so one that has not changed so far is only taken for a checkpoint."""
        self.states = _declared_states(self.plugins)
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
        return fingerprint(_called(name, self.plugins[name])).digest


@contextmanager
def keeping_states(plugins: Mapping[str, str]) -> Iterator[None]:
    """Put declared state back afterwards, so that no run leaves any to the next, and no evaluation to training."""
    states = _declared_states(plugins)
    try:
        yield
    finally:
        _load_states(plugins, states)


def _declared_states(plugins: Mapping[str, str]) -> dict[str, Any]:
    states = {}
    for name, role in plugins.items():
        if _declares_state(plugin := _called(name, role)):
            with blaming(f"The {role} {name}'s state_dict()"):
                states[name] = copy.deepcopy(plugin.state_dict())
    return states


def _load_states(plugins: Mapping[str, str], states: Mapping[str, Any]) -> None:
    for name, role in plugins.items():
        if name in states and _declares_state(plugin := _called(name, role)):
            with blaming(f"The {role} {name}'s load_state_dict()"):
                plugin.load_state_dict(copy.deepcopy(states[name]))


def _called(name: str, role: str) -> Any:
    """The object that the trainer calls. An environment is made anew for each episode, so only its class has state."""
    plugin = find_callable(name, role) if role in ("reward", "advantage", "loss") else find_plugin(name, role)
    return plugin.__self__ if _declares_state(getattr(plugin, "__self__", None)) else plugin


def _declares_state(plugin: Any) -> bool:
    return not isinstance(plugin, type) and hasattr(plugin, "state_dict") and hasattr(plugin, "load_state_dict")
