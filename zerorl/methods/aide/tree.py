"""The tree of solutions, and AIDE's rule for which to work on next."""

from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

from zerorl.extend.system import read_lines, write_lines
from zerorl.methods.aide import AideSpec

CONFIRMED_AS = {"search": "aide", "baseline": "random"}
"""The two kinds of tree, each with its winner's arm in the study that confirms a recipe."""


@dataclass
class Node:
    number: int
    parent: int | None
    kind: str
    """draft, debug or improve."""
    plan: str
    code: str
    output: str = ""
    score: float | None = None
    """On validation data, computed outside the solution. None marks a buggy node."""
    test: float | None = None
    """On a table's test rows. The search never reads it."""


def numbered(name: str, settings: AideSpec) -> list[str]:
    """A name for each of the searches: `search`, `search-2` and so on."""
    return [name, *(f"{name}-{number}" for number in range(2, settings.searches + 1))]


def write_tree(run: Path, name: str, tree: list[Node]) -> None:
    write_lines(run / "tree" / f"{name}.jsonl", map(asdict, tree))


def read_tree(run: Path, name: str) -> list[Node]:
    file = run / "tree" / f"{name}.jsonl"
    return [Node(**row) for row in read_lines(file, "code")] if file.exists() else []


def best(tree: list[Node], settings: AideSpec) -> Node | None:
    """The earliest of the working nodes with the best score."""
    pick = min if settings.table and settings.metric == "rmse" else max
    return pick((node for node in tree if node.score is not None), key=lambda node: node.score or 0, default=None)


def select(tree: list[Node], settings: AideSpec, rng: Random) -> Node | None:
    """After the first drafts: the node to debug or to improve or, if there is none, None for another draft."""

    def debug_depth(node: Node) -> int:
        return 1 + debug_depth(tree[node.parent - 1]) if node.parent and node.kind == "debug" else 0

    parents = {node.parent for node in tree}
    leaves = [n for n in tree if n.score is None and n.number not in parents and debug_depth(n) < settings.debug_depth]
    return rng.choice(leaves) if leaves and rng.random() < settings.debug_probability else best(tree, settings)
