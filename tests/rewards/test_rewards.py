import pytest

from zerorl import ZerorlError
from zerorl.rewards.scoring import overlong, repetition

from support.rewards import rewards, scored


def length(response, problem):
    return len(response) + len(problem.question)


def test_parts_are_weighted_and_kept_apart():
    (episode,) = scored([r"\boxed{4}"], {"reward.format": 0.5, "reward.custom": {length: 0.25}})
    assert episode.rewards == {"correct": 1, "format": 1, "test_rewards:length": 10}
    assert episode.reward == 4


def test_correctness():
    responses = [r"\boxed{4}", "4", r"\boxed{5}", ""]
    assert rewards(responses, {}) == [1, 1, 0, 0]  # Stalling the grader earns no more than a wrong answer.
    assert rewards(responses, {"reward.extraction": "strict"}) == [1, 0, 0, 0]
    assert rewards(["4"], {}, stop="length") == [1]
    assert rewards(["4"], {"reward.pay_truncated": False}, stop="length") == [0]


def test_penalties():
    assert [overlong(tokens, 100) for tokens in (10, 80, 90, 100)] == [0, 0, -0.5, -1]
    assert [repetition(ids) for ids in ([1], [1, 2, 3, 4, 5], [1] * 7)] == [0, 0, -0.75]


@pytest.mark.parametrize("gold", ["4", "0.5"])
def test_controls_ignore_the_gold(gold):
    responses = ["4", "1/2", r"\boxed{0.5}", "I give up.", "I give up.", "I give up."]
    assert rewards(responses, {"reward": {"correct": 0, "majority": 1}}, gold) == [0, 1, 1, 0, 0, 0]
    assert rewards(responses, {"reward": {"correct": 0, "format": 1}}, gold) == [0, 0, 1, 0, 0, 0]


def test_the_random_reward_is_a_seeded_fair_coin():
    coin = {"reward": {"correct": 0, "random": 1}}
    tosses = rewards(["4"] * 400, coin)
    assert 160 < sum(tosses) < 240
    assert tosses == rewards(["5"] * 400, coin) != rewards(["4"] * 400, coin, step=2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("faulty:crashes", "raised ZeroDivisionError"),
        ("faulty:wordy", "returned 'good'"),
        ("faulty:endless", "returned inf"),
        ("faulty:absent", "Cannot load the reward"),
        ("absent:f", "No module named 'absent'"),
    ],
)
def test_a_faulty_function_is_named(tmp_path, monkeypatch, name, message):
    code = "crashes = lambda r, p: 1 / 0\nwordy = lambda r, p: 'good'\nendless = lambda r, p: float('inf')\n"
    (tmp_path / "faulty.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ZerorlError, match=message):
        scored(["4"], {"reward.custom": name})
