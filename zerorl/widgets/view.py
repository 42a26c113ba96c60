"""What the widgets have in common: HTML that is a function of a few choices, and controls that only change those."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import ipywidgets as ui
from markupsafe import Markup

from zerorl.errors import ZerorlError, nearest
from zerorl.report.cards import framed
from zerorl.system.progress import in_live_notebook

ANY = ("any", None)
MAX_LISTED = 200
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# JupyterLab takes the arrow keys to move between cells, unless an element opts out. ipywidgets cannot set that.
KEEP_ARROW_KEYS = """
document.addEventListener("focusin", window.zerorlKeepArrowKeys ??= (event) => {
  if (event.target.matches(".zerorl-view select")) event.target.setAttribute("data-lm-suppress-shortcuts", "true");
});
"""


class View(ABC):
    def __init__(self, **chosen: Any) -> None:
        self.chosen = chosen
        self.controls: dict[str, Any] = {}
        self._syncing = False

    @abstractmethod
    def html(self) -> str: ...

    def rows(self) -> list[list[Any]]:
        """The controls, row by row."""
        return []

    def options(self) -> dict[str, list[tuple[str, Any]]]:
        """For each control whose options depend on the choices, its labels and values."""
        return {}

    def choose(self, **changes: Any) -> None:
        self.chosen |= changes
        if "widget" in vars(self):
            self._show(self.widget)

    def control(self, kind: Any, key: str, label: str = "", width: str = "11rem", **more: Any) -> Any:
        style = {"description_width": "initial"}
        self.controls[key] = made = kind(description=label, layout={"width": width}, style=style, **more)
        made.observe(lambda change: None if self._syncing else self._changed(key, change.new), "value")
        return made

    def _changed(self, key: str, value: Any) -> None:
        """What is shown is greyed out until it is up to date again."""
        self.widget.add_class("zerorl-busy")
        try:
            self.choose(**{key: value})
        finally:
            self.widget.remove_class("zerorl-busy")

    @cached_property
    def widget(self) -> Any:
        rows = [ui.HBox(row, layout={"flex_flow": "row wrap", "grid_gap": "0 0.6rem"}) for row in self.rows()]
        script = {"output_type": "display_data", "data": {"application/javascript": KEEP_ARROW_KEYS}, "metadata": {}}
        is_needed = self.controls and not ui.__version__.startswith("7.")  # JupyterLab 4 cannot show version 7.
        hidden = [ui.Output(outputs=(script,), layout={"display": "none"})] if is_needed else []
        self._show(made := ui.VBox([*rows, *hidden, ui.HTML()], layout={"max_width": "62rem"}))
        return made.add_class("zerorl-view")

    def _show(self, widget: Any) -> None:
        self._syncing = True
        try:
            options = self.options()
            for key, control in self.controls.items():
                with control.hold_sync():
                    if key in options and control.options != tuple(options[key]):
                        control.options = options[key]
                    control.value = self.chosen[key]
                    if self.chosen[key] is None and control.options:
                        control.index = 0  # ipywidgets takes None for no option, even if the first has that value
        finally:
            self._syncing = False
        widget.children[-1].value = self._safe_html()

    def _safe_html(self) -> str:
        """An error in a control's callback would go to a log that nobody has open."""
        try:
            return self.html()
        except ZerorlError as error:
            return framed(Markup('<div class="finding">{}</div>').format(error))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if not in_live_notebook():
            return {"text/html": self.html()}
        view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}  # ipywidgets 7 and 8 alike
        return {WIDGET_VIEW: view, "text/plain": repr(self), "text/html": self.widget.children[-1].value}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: display it in a notebook>"


def menu(values: Iterable[Any]) -> list[tuple[str, Any]]:
    return [ANY, *((str(value).replace("_", " "), value) for value in values)]


def check(name: str, value: Any, allowed: Iterable[Any]) -> None:
    if value is not None and value not in (allowed := list(allowed)):
        raise ZerorlError(f"There is no {name} {value!r} here. {nearest(str(value), map(str, allowed))}")


def pages(count: int, size: int, current: int) -> list[tuple[str, int]]:
    """The options of a page menu. Of very many pages, it has those near the `current` one and every so many others."""
    last = max(1, -(-count // size))
    stride = -(-last // MAX_LISTED)
    listed = {*range(0, last, stride), *range(max(0, current - stride), min(last, current + stride)), last - 1}
    return [(f"{page + 1:,} of {last:,}", page) for page in sorted(listed)]
