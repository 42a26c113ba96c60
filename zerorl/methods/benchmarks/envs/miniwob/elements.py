"""What a page shows, as a numbered list. It is made from the tree that MiniWoB++'s own `core.getDOMInfo` gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

READ_PAGE = """() => {
  const tree = core.getDOMInfo();
  for (const node of Object.values(core.flattenDOMInfo(tree))) {
    const element = core.previousDOMInfo[node.ref];
    node.classes = element?.getAttribute("class");
    if (element?.options) {
      node.options = [...element.options].map(option => option.text);
      node.value = [...element.selectedOptions].map(option => option.text).join(", ");
    }
    if (element && getComputedStyle(element).cursor == "pointer") node.pointer = true;
  }
  return JSON.stringify(tree);
}"""
TOGGLES = ("checkbox", "radio")
FIELDS = ("input", "password", "textarea")
_KINDS = {"input_text": "input", "a": "link", "t": "text"}
_PLAIN = ("div", "span", "p", "label", "b", "td", "th", "li")
_NO_COLOUR = "rgba(0, 0, 0, 0)"


@dataclass(frozen=True)
class Element:
    ref: int
    """MiniWoB++'s own number for it. A piece of text that is no element has a negative one."""
    kind: str
    text: str
    value: str | bool | None
    options: tuple[str, ...]
    centre: tuple[int, int]

    def describe(self) -> str:
        state = " (checked)" if self.value is True else f" = {self.value}" if self.value else ""
        return f"{self.kind} {self.text}".strip() + state + (f" of {' | '.join(self.options)}" if self.options else "")


def leaves(node: dict[str, Any]) -> Iterator[Element]:
    """The visible elements that hold no others, in the order of the page. A label joins the box that it names."""
    children = node["children"]
    if node["tag"] == "LABEL" and children and _kind(children[0]) in TOGGLES:
        yield _element(children[0] | {"text": " ".join(child.get("text", "") for child in children[1:])})
    elif "options" in node or node["tag"] == "BUTTON" or all(child["ref"] < 0 for child in children):
        element = _element(node)
        if element.text or element.kind != "text":
            yield element
    else:
        for child in children:
            yield from leaves(child)


def _kind(node: dict[str, Any]) -> str:
    tag = node["tag"].lower()
    if tag in _PLAIN:
        return "link" if node.get("pointer") else "text"
    return _KINDS.get(tag, tag.removeprefix("input_"))


def _element(node: dict[str, Any]) -> Element:
    kind, text = _kind(node), " ".join(node.get("text", "").split())
    if not text and kind not in (*FIELDS, *TOGGLES, "select"):  # An icon or a shape is known only by its looks.
        colour = node["bgColor"] if node["bgColor"] != _NO_COLOUR else ""
        text = " ".join(child.get("text", "") for child in node["children"]).strip()
        text = text or (f"({looks})" if (looks := f"{node['classes'] or ''} {colour}".strip()) else "")
    centre = (round(node["left"] + node["width"] / 2), round(node["top"] + node["height"] / 2))
    return Element(node["ref"], kind, text, node.get("value"), tuple(node.get("options", ())), centre)
