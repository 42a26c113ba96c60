"""Give back memory that this process holds and no longer needs."""

import gc
import sys
import traceback
from types import TracebackType
from weakref import WeakSet

loaded_models: WeakSet[object] = WeakSet()


def release_frames() -> None:
    """Free the model that an earlier, broken-off training left in this process.

    A notebook keeps its last traceback for the debugger, and the frames in it keep a model and its optimiser. IPython
    holds it in several places, so it is emptied rather than forgotten.
    """
    error, seen = getattr(sys, "last_value", None), set()
    while isinstance(error, BaseException) and id(error) not in seen:
        seen.add(id(error))
        _empty(error.__traceback__)
        error = error.__cause__ or error.__context__
    collect_models()


def collect_models() -> None:
    """Free the models that only reference cycles hold. With torch imported, a collection takes a third of a second."""
    if loaded_models:
        gc.collect()


def _empty(link: TracebackType | None) -> None:
    traceback.clear_frames(link)
    for frame, _ in traceback.walk_tb(link):
        frame.f_locals  # noqa: B018  # reading it renews the copy that was made when the traceback was printed
    if link:
        link.tb_next = None
