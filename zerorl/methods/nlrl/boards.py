"""Two games that are small enough to solve. A state is its own text, and chance plays the other side."""

from collections.abc import Iterator
from functools import cache
from random import Random

WON, LOST, DRAWN = ENDS = ("won", "lost", "drawn")
"""The states in which a game is over."""
Outcomes = list[tuple[float, str]]
"""The states that may follow a move, each after its probability."""


class Game:
    rules: str
    starts: list[str]

    def moves(self, state: str) -> list[str]:
        raise NotImplementedError

    def outcomes(self, state: str, move: str) -> Outcomes:
        raise NotImplementedError

    def step(self, state: str, move: str, rng: Random) -> str:
        """A move that is not allowed loses."""
        chances, states = zip(*(self.outcomes(state, move) if move in self.moves(state) else [(1, LOST)]), strict=True)
        return rng.choices(states, chances)[0]

    @cache  # noqa: B019 (each game has one instance)
    def value(self, state: str, move: str | None = None) -> float:
        """The chance of winning with the best play, after `move` if one is given."""
        if move:
            return sum(chance * self.value(following) for chance, following in self.outcomes(state, move))
        return float(state == WON) if state in ENDS else max(self.value(state, move) for move in self.moves(state))

    def random_turns(self, rng: Random) -> Iterator[tuple[str, str]]:
        state = rng.choice(self.starts)
        while state not in ENDS:
            yield state, (move := rng.choice(self.moves(state)))
            state = self.step(state, move, rng)


class TicTacToe(Game):
    """A square that is taken keeps its number, as in `X5`. Without it, a small model is slow to learn the lines."""

    rules = "I play X in tic-tac-toe, against an O that moves at random. A move is the number of a free square."
    starts = ["1 2 3\n4 5 6\n7 8 9"]  # noqa: RUF012
    LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))

    def moves(self, state: str) -> list[str]:
        return [square for square in state.split() if square.isdigit()]

    def outcomes(self, state: str, move: str) -> Outcomes:
        if self._has_line(board := state.replace(move, f"X{move}")) or not (free := self.moves(board)):
            return [(1.0, WON if self._has_line(board) else DRAWN)]
        boards = [board.replace(reply, f"O{reply}") for reply in free]
        return [(1 / len(free), LOST if self._has_line(board) else board) for board in boards]

    def _has_line(self, board: str) -> bool:
        squares = [square[0] for square in board.split()]
        return any(squares[a] == squares[b] == squares[c] for a, b, c in self.LINES)


class FrozenLake(Game):
    """Gymnasium's 4x4 map with `success_rate=0.8`, from any square of ice and with a limit of 10 moves."""

    rules = (
        "I am P on a frozen lake, and win if I reach G before my moves run out. F is ice, and a hole H loses. "
        "A move is left, down, right or up. One time in five I slip to a side."
    )
    MAP, DIRECTIONS = "FFFFFHFHFFFHHFFG", ("left", "down", "right", "up")

    def __init__(self) -> None:
        self.starts = [self._state(place, 10) for place, square in enumerate(self.MAP) if square == "F"]

    def moves(self, state: str) -> list[str]:
        return list(self.DIRECTIONS)

    def outcomes(self, state: str, move: str) -> Outcomes:
        (row, column), left = divmod(state.split().index("P"), 4), int(state.split()[-1]) - 1
        places = [4 * row + max(column - 1, 0), 4 * min(row + 1, 3) + column]
        places += [4 * row + min(column + 1, 3), 4 * max(row - 1, 0) + column]
        way = self.DIRECTIONS.index(move)
        return [(p, self._state(places[(way + turn) % 4], left)) for p, turn in ((0.8, 0), (0.1, -1), (0.1, 1))]

    def _state(self, place: int, left: int) -> str:
        if self.MAP[place] != "F" or not left:
            return WON if self.MAP[place] == "G" else LOST
        squares = f"{self.MAP[:place]}P{self.MAP[place + 1 :]}"
        return "".join(" ".join(squares[first : first + 4]) + "\n" for first in (0, 4, 8, 12)) + f"Moves left: {left}"


GAMES: dict[str, Game] = {"tic-tac-toe": TicTacToe(), "frozen-lake": FrozenLake()}
