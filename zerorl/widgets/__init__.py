"""Views for a notebook. Under papermill and in exported HTML each shows what its arguments select, without controls."""

from typing import Any

from zerorl.plugins import registry
from zerorl.widgets.browser import browse
from zerorl.widgets.changes import diff
from zerorl.widgets.comparison import compare
from zerorl.widgets.explorer import explore
from zerorl.widgets.keywords import track
from zerorl.widgets.live import watch
from zerorl.widgets.rewards import playground
from zerorl.widgets.tokens import paint

__all__ = ["browse", "compare", "diff", "explore", "paint", "playground", "track", "watch"]
__all__ += registry.names("widget")


def __getattr__(name: str) -> Any:
    """Published methods bring views of their own."""
    if name not in registry.names("widget"):
        raise AttributeError(f"module 'zerorl.widgets' has no attribute '{name}'")
    return registry.find("widget", name)
