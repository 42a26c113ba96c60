"""Score made-up responses."""

from zerorl import grade, load_spec
from zerorl.records import Episode, Problem, Turn, Verdict
from zerorl.rewards.scoring import assign_rewards


def scored(responses, settings, gold="4", step=1, stop="end_token"):
    episodes = []
    for text in responses:
        verdict = grade(text, gold) if text else Verdict("timeout", "9^9^9", "slow")
        turn = Turn([1], [1, 2], text, stop, 0.0)
        episodes.append(Episode(Problem("p", "q", gold), 0, [turn], verdict, verdict.marked))
    assign_rewards(episodes, load_spec("quickstart", settings), step)
    return episodes


def rewards(*args, **options):
    return [episode.reward for episode in scored(*args, **options)]
