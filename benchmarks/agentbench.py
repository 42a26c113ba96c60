"""Play AgentBench's own published solutions through zerorl's environments, and say why each miss is one.

Usage: python benchmarks/agentbench.py CHECKOUT [db|os]
"""

import sys
from collections import defaultdict
from contextlib import closing
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.methods.benchmarks.envs.agentbench.database import Database
from zerorl.methods.benchmarks.envs.agentbench.operating_system import OperatingSystem


def play(game: Any, task: str) -> list[Any]:
    seen = [game.reset(task)]
    while not (seen[-1].won or seen[-1].lost):
        seen.append(game.step(game.expert()[1].strip()))
    return seen


def database_outcome(game: Database, task: str) -> str:
    _, result, end = play(game, task)
    kind = "write" if game.is_write else "select"
    if end.won:
        return f"{kind}: won"
    if not result.accepted:
        causes = {
            "syntax": "is not valid MySQL",
            "doesn't exist": "names no table",
            "Unknown column": "names no column",
        }
        return f"{kind}: the query {next((said for sign, said in causes.items() if sign in result.text), 'is refused')}"
    if game.is_write:
        return f"{kind}: the table has another hash"
    return f"{kind}: the query {'gives another value than the label' if game.rows else 'matches no row'}"


def system_outcome(game: OperatingSystem, task: str) -> str:
    try:
        seen = play(game, task)
    except ZerorlError as error:
        return str(error)
    return "no example is published" if len(seen) == 2 else "won" if seen[-1].won else "the example fails its check"


def main(checkout: str, *names: str) -> None:
    games: dict[str, Any] = {"db": (Database, database_outcome), "os": (OperatingSystem, system_outcome)}
    for name in names or games:
        make, outcome = games[name]
        found = defaultdict(list)
        with closing(make(checkout)) as game:
            for task in (tasks := game.tasks("test")):
                found[outcome(game, task)].append(task.removeprefix("select/test/"))
        print(f"{name}: {len(tasks)} tasks")
        for said, listed in sorted(found.items()):
            print(f"{len(listed):5}  {said}" + ("" if said.endswith("won") else f": {' '.join(listed)}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
