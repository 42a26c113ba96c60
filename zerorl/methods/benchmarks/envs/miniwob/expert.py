"""A scripted player for some of MiniWoB++'s tasks. It reads the goal and the list of elements, as the model does."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from zerorl.methods.benchmarks.envs.miniwob.elements import FIELDS, TOGGLES, Element

TASKS = (
    "choose-list",
    "click-button",
    "click-button-sequence",
    "click-checkboxes",
    "click-collapsible",
    "click-dialog",
    "click-dialog-2",
    "click-link",
    "click-option",
    "click-tab",
    "enter-password",
    "enter-text",
    "enter-text-dynamic",
    "focus-text-2",
    "login-user",
)


class Step(NamedTuple):
    verb: str
    element: Element
    text: str = ""


def next_step(task: str, goal: str, elements: Sequence[Element], steps_taken: int) -> Step:
    def click(text: str, kind: str = "button") -> Step:
        return Step("click", next(e for e in elements if (e.kind, e.text) == (kind, text)))

    quoted, fields = re.findall('"(.*?)"', goal), [element for element in elements if element.kind in FIELDS]
    if task == "click-collapsible" and not steps_taken:
        return Step("click", elements[0])
    if task.startswith("click-dialog") and quoted == ["x"]:
        return Step("click", next(element for element in elements if element.kind == "button"))
    if task in ("click-button", "click-link", "click-dialog-2"):
        return click(quoted[0], "link" if task == "click-link" else "button")
    if task == "click-button-sequence":
        return click("TWO" if steps_taken else "ONE")
    if task == "click-tab":
        return click(goal.removeprefix("Click on ").rstrip("."), "link")
    if task == "focus-text-2":
        return Step("click", fields[int(re.findall(r"\d", goal)[0]) - 1])

    # The rest are forms, which are sent once every part is as the goal asks.
    named = re.sub(r"^Select | (from the list )?and click Submit\.$", "", goal)
    for element in elements:
        if element.kind in TOGGLES and not element.value and element.text in named.split(", "):
            return Step("click", element)
        if element.kind == "select" and element.value != named:
            return Step("select", element, named)
    for field, text in zip(fields, quoted * 2, strict=False):  # One password may be wanted in two fields.
        if not field.value:
            return Step("type", field, text)
    return Step("click", next(element for element in elements if element.kind == "button"))
