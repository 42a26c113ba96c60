"""The strategies. Each spends a tree's budget and returns the finished node that it answers with, if it has one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import count
from math import sqrt

from zerorl.methods.search.tree import Node, Tree, Work

Choice = Work[Node | None]
GOOD_ENOUGH = 0.5
EXPLORATION = 1.0


def search(strategy: str, tree: Tree) -> Choice:
    """All begin with the same plain attempt, so that a small budget still buys an answer. A won game ends any."""
    yield from tree.roll_out(1)
    chosen = tree.best() if strategy == "sample" else (yield from STRATEGIES[strategy](tree))
    return tree.won or chosen


def vote(tree: Tree) -> Choice:
    """Self-consistency (Wang et al., 2022): the commonest answer of independent attempts."""
    yield from best_of_n(tree)
    return _heaviest(tree, lambda leaf: leaf.count)


def best_of_n(tree: Tree) -> Choice:
    """The independent attempt that the verifier values most (Cobbe et al., 2021)."""
    while tree.open:
        yield from tree.roll_out(tree.affordable(tree.path_tokens))
    return tree.best()


def beam(tree: Tree, merge: bool = False) -> Choice:
    """Tree of thoughts (Yao et al., 2023): keep the best states at each depth. Each pass has a wider beam."""
    for width in count(1):
        kept = [tree.root]
        while kept and tree.open:
            children = yield from tree.expand(kept, tree.branching + width - 1)
            distinct: dict[Hashable, Node] = {}
            for child in sorted(children, key=lambda child: -child.value):
                equal = merge and child.state.key is not None
                distinct.setdefault((child.finished, child.state.key) if equal else child, child)
            kept = [child for child in list(distinct.values())[:width] if not child.finished]
        if not tree.open:
            break
    return tree.best()


def graph(tree: Tree) -> Choice:
    """Graph of thoughts (Besta et al., 2023): equal states take one place in the beam, and equal answers add up."""
    yield from beam(tree, merge=True)
    return _heaviest(tree, lambda leaf: leaf.value)


def dfsdt(tree: Tree) -> Choice:
    """Depth first (Qin et al., 2023). Back up from a poor answer or a step that halves the value, and try another."""
    node, tried, tries = tree.root, set[Node](), Counter[Node]()
    while not (node.finished and node.value >= GOOD_ENOUGH):
        if node.parent and (node.finished or node.value < node.parent.value / 2 or tries[node] == tree.branching):
            node = node.parent
            continue
        if tried.issuperset(node.children.values()):
            if not tree.open:
                return tree.best()
            yield from tree.grow([node])
        tries[node] += 1
        node = next((child for child in node.children.values() if child not in tried), node)
        tried.add(node)
    return node


def mcts(tree: Tree) -> Choice:
    """PUCT (Silver et al., 2017), with a step's share of the draws as its prior. A node of n visits has √n draws."""
    visits, total = Counter[Node](), defaultdict[Node, float](float)

    def promise(child: Node) -> float:
        assert child.parent
        prior, mean = child.count / child.parent.draws, total[child] / visits[child] if visits[child] else child.value
        return mean + EXPLORATION * prior * sqrt(visits[child.parent]) / (1 + visits[child])

    while tree.open:
        node = tree.root
        while visits[node] and not node.finished and tree.open:
            if node.draws**2 <= visits[node]:
                yield from tree.grow([node])
            node = max(node.children.values(), key=promise, default=node)
        for above in node.lineage():
            visits[above] += 1
            total[above] += node.value
    return tree.best()


def q_star(tree: Tree) -> Choice:
    """Q* (Wang et al., 2024): A* on the worst value along a path plus the value of its end. It stops at an answer."""

    def merit(node: Node) -> float:
        return min(step.value for step in node.lineage() if step.parent) + node.value

    node, frontier = tree.root, dict[Node, float]()
    while not node.finished:
        frontier |= {child: merit(child) for child in (yield from tree.expand([node], tree.branching))}
        if not tree.open:
            return tree.best()
        del frontier[node := max(frontier, key=frontier.__getitem__)]
    return node


def _heaviest(tree: Tree, weight: Callable[[Node], float]) -> Node | None:
    """A leaf with the answer whose leaves weigh most together. A tie goes to the first."""
    totals: dict[Hashable, float] = defaultdict(float)
    for leaf in tree.leaves:
        totals[leaf.state.key] += weight(leaf) if leaf.state.key is not None else -1
    return max(tree.leaves, key=lambda leaf: totals[leaf.state.key], default=None)


_ALL: tuple[Callable[[Tree], Choice], ...] = (vote, best_of_n, beam, graph, dfsdt, mcts, q_star)
STRATEGIES = {strategy.__name__: strategy for strategy in _ALL}
