"""How an agent behaved, apart from whether it won."""

from collections import Counter
from collections.abc import Sequence

from zerorl.extend import Episode

FAULTS = ("malformed", "inadmissible", "repeated")


def conduct(episodes: Sequence[Episode]) -> dict[str, float]:
    """Turns in an episode, and shares of all the turns. A scaffold's questions between actions are left out."""
    moves = [move for episode in episodes for move in episode.moves if not move.is_note]
    tags = Counter(move.tag for move in moves)
    counts = {
        "malformed": tags.pop(None, 0),
        "inadmissible": sum(move.action is not None and not move.admissible for move in moves),
        "repeated": sum(move.repeated for move in moves),
    }
    counts |= {f"tag/{tag}": count for tag, count in tags.items() if tag}
    return {"turns": len(moves) / len(episodes)} | {name: count / max(1, len(moves)) for name, count in counts.items()}
