"""The errors that a user sees as a message instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class ZerorlError(Exception):
    """A mistake in the input, or a run that cannot go on. The message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of the stack.
        return [f"{type(self).__name__}: {self}"]


class DivergedError(ZerorlError):
    """The model's numbers stopped being finite."""


class ChangedError(ZerorlError):
    """A folder holds the result of other inputs than today's."""


class PluginError(ZerorlError):
    """A user's function or class could not be loaded, raised an error, or returned something unusable."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or all of them when none is close."""
    names = {str(k).lower(): str(k) for k in known}
    if close := get_close_matches(name.lower(), names, n=1):
        return f"Did you mean '{names[close[0]]}'?"
    return f"Choose from: {', '.join(names.values())}."


def brief(error: BaseException) -> str:
    """The first line of another library's error."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__
