import random

import pytest

from zerorl import load_spec
from zerorl.analysis.health import History, all_findings
from zerorl.analysis.intervals import paired_difference, proportion

HEALTHY = {"accuracy": 0.4, "reward": 0.4, "mixed_groups": 0.6, "all_right": 0.1, "all_wrong": 0.3, "entropy": 1.0}
HEALTHY |= {"truncated": 0.1, "timeout": 0.0, "error": 0.0}


def findings(settings=None, greedy=None, **changes):
    """Twenty steps. Each change is a constant, or a function of the step."""
    rows = []
    for step in range(1, 21):
        values = {key: value(step) if callable(value) else value for key, value in (HEALTHY | changes).items()}
        rows.append({"step": step} | {f"train/{key}": value for key, value in values.items()})
        if greedy and step % 5 == 0:
            rows[-1]["eval/heldout/greedy"] = greedy[step // 5 - 1]
    spec = load_spec("quickstart", settings)
    return all_findings(History(spec, "heldout", 200, trains_by_grpo=bool(spec.grpo_steps)), rows)


def test_only_grpo_is_warned_about_its_groups():
    assert [finding.name for finding in findings(mixed_groups=0)] == ["No mixed groups"]
    assert findings({"stages": "sft"}, mixed_groups=0) == []


def rising(step):
    return 0.1 + step / 30


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"accuracy": rising, "reward": rising, "greedy": [0.2, 0.6, 0.56, 0.55]}, []),
        ({"truncated": 0.95}, ["Responses are truncated"]),
        ({"accuracy": 0.01}, ["Problems out of reach"]),
        ({"accuracy": 1.0, "all_right": 1.0, "mixed_groups": 0.0}, ["No mixed groups"]),
        ({"accuracy": 0.0, "settings": {"reward.format": 1}}, ["Only shaping rewards teach", "Problems out of reach"]),
        ({"entropy": lambda step: 0.7**step}, ["Entropy collapse"]),
        ({"greedy": [0.2, 0.52, 0.38, 0.29]}, ["Held-out accuracy is falling"]),
        ({"reward": rising, "settings": {"reward.format": 1}}, ["Reward rises without accuracy"]),
        ({"timeout": 0.1}, ["The grader gives no verdict"]),
    ],
)
def test_each_finding_fires_on_its_own_sign(changes, expected):
    assert [finding.name for finding in findings(**changes)] == expected


def test_a_finding_that_passed_is_marked_so():
    (finding,) = findings(truncated=lambda step: float(step < 4))
    assert (finding.step, finding.lasting) == (1, False)


def test_wilson_intervals_match_scipy():
    from scipy.stats import binomtest

    for right in (0, 7, 30):
        expected = binomtest(right, 30).proportion_ci(method="wilson")
        assert proportion([1] * right + [0] * (30 - right)) == pytest.approx((right / 30, *expected))


def test_paired_intervals_cover_the_true_change():
    rng, covered = random.Random(0), 0
    for _ in range(1000):
        pairs = rng.choices([(0, 0), (0, 1), (1, 0), (1, 1)], [0.5, 0.2, 0.1, 0.2], k=100)
        change = paired_difference(*zip(*pairs, strict=True))
        covered += change.low <= 0.1 <= change.high
    assert 930 <= covered <= 970
