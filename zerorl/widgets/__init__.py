"""Views for a notebook. Under papermill and in exported HTML each shows what its arguments select, without controls."""

from zerorl.widgets.browser import browse
from zerorl.widgets.comparison import compare
from zerorl.widgets.explorer import explore
from zerorl.widgets.live import watch
from zerorl.widgets.rewards import playground
from zerorl.widgets.search import searches
from zerorl.widgets.tokens import paint

__all__ = ["browse", "compare", "explore", "paint", "playground", "searches", "watch"]
