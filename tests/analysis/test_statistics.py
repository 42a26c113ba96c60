from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import ttest_1samp

from zerorl import grade
from zerorl.analysis.crossed import Components, components, detectable, judge, mean_change, mean_score, spread
from zerorl.analysis.intervals import proportion
from zerorl.analysis.samples import majority_vote, pass_at, some_ks

SIGMA_PROBLEM = 1.0


def simulate(rng, means, seed_sd, seeds=3, problems=200):
    """Right or wrong, [arms, seeds, problems], by a probit model whose true accuracies are known."""
    seed_sd = np.broadcast_to(seed_sd, len(means))
    latent = SIGMA_PROBLEM * rng.normal(size=problems) + 0.5 * rng.normal(size=(len(means), 1, problems))
    latent = latent + seed_sd[:, None, None] * rng.normal(size=(len(means), seeds, 1))
    latent = latent + 0.7 * rng.normal(size=latent.shape)
    scale = np.sqrt(SIGMA_PROBLEM**2 + 0.5**2 + 0.7**2 + seed_sd**2)
    return (latent / scale[:, None, None] + np.array(means)[:, None, None] > 0).astype(float)


@pytest.mark.parametrize("seed_sd", [0.0, 0.1, 0.3])
@pytest.mark.parametrize(("seeds", "problems"), [(3, 30), (3, 200), (5, 100), (10, 500)])
def test_intervals_cover_the_truth(seed_sd, seeds, problems):
    rng, truth, changes, scores = np.random.default_rng(0), ndtr([-0.3, 0.1]), [], []
    for _ in range(1500):
        base, arm = simulate(rng, [-0.3, 0.1], seed_sd, seeds, problems)
        change, score = mean_change(arm - base), mean_score(arm)
        changes.append(change.low <= truth[1] - truth[0] <= change.high)
        scores.append(score.low <= truth[1] <= score.high)
    print(f"coverage {fmean(changes):.3f} {fmean(scores):.3f}")
    assert 0.92 <= fmean(changes) <= 0.98
    assert 0.92 <= fmean(scores) <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("arms", [2, 3, 6, 20])
@pytest.mark.parametrize("seeds", [2, 3])
@pytest.mark.parametrize("noisy", ["none", "a little", "all", "the baseline", "all but the baseline", "a third"])
def test_with_no_effect_a_winner_is_rare_however_many_arms(arms, seeds, noisy):
    places = np.arange(arms)
    seed_sd = {"none": 0, "a little": 0.1, "all": 0.3, "the baseline": 0.3 * (places == 0)}
    seed_sd |= {"all but the baseline": 0.3 * (places > 0), "a third": 0.3 * (places % 3 == 1)}
    rng, winners = np.random.default_rng(0), []
    for _ in range(600):
        base, *others = simulate(rng, [0] * arms, seed_sd[noisy], seeds, problems=100)
        winners.append(any(judgement.sign for judgement in judge([arm - base for arm in others])))
    print(f"false winners {fmean(winners):.3f}")
    assert fmean(winners) <= 0.065


@pytest.mark.parametrize("seed_sd", [0.0, 0.05, 0.1, 0.3])
def test_two_identical_arms_are_called_different_in_about_one_study_of_twenty(seed_sd):
    rng = np.random.default_rng(0)
    studies = (simulate(rng, [0, 0], seed_sd, 5, 500) for _ in range(2000))
    called = [bool(judge([arm - base])[0].sign) for base, arm in studies]
    print(f"called different {fmean(called[:200]):.3f} of the first 200, {fmean(called):.3f} of all")
    assert 0.025 <= fmean(called) <= 0.07


@pytest.mark.parametrize("problems", [10, 30, 200])
@pytest.mark.parametrize("arms", [2, 6])
def test_where_seeds_cannot_matter_one_gives_a_verdict_that_is_seldom_false(arms, problems):
    rng, winners = np.random.default_rng(0), []
    for _ in range(600):
        base, *others = simulate(rng, [0] * arms, 0, 1, problems)
        winners.append(any(found.sign for found in judge([arm - base for arm in others], seeds_matter=False)))
    print(f"false winners {fmean(winners):.3f}")
    assert fmean(winners) <= 0.065
    assert judge([np.ones((1, problems))], seeds_matter=False)[0].sign == 1


def test_a_pilot_foretells_the_difference_that_a_larger_study_detects():
    rng = np.random.default_rng(0)
    pilots = [components(arm - base) for base, arm in (simulate(rng, [0, 0], 0.05) for _ in range(200))]
    size = detectable(Components(*np.mean(pilots, axis=0)), seeds=8, problems=1000, comparisons=1)
    effects = (simulate(rng, [0, ndtri(0.5 + size)], 0.05, 8, 1000) for _ in range(400))
    power = fmean(judge([arm - base])[0].sign == 1 for base, arm in effects)
    print(f"power {power:.3f} at {size:.3f}")
    assert 0.75 < power < 0.97


@pytest.mark.parametrize(("seed_sd", "seeds"), [(0, 3), (0.1, 3), (0.1, 10)])
def test_the_difference_that_could_have_been_seen_usually_is(seed_sd, seeds):
    rng = np.random.default_rng(0)
    nulls = [simulate(rng, [0, 0], seed_sd, seeds) for _ in range(200)]
    size = np.median([judge([arm - base])[0].detectable for base, arm in nulls])
    effects = [simulate(rng, [0, ndtri(0.5 + size)], seed_sd, seeds) for _ in range(500)]
    power = fmean(judge([arm - base])[0].sign == 1 for base, arm in effects)
    print(f"power {power:.3f}")
    assert 0.7 < power < 0.95


def test_a_noisy_arm_does_not_widen_another_pairs_interval():
    rng = np.random.default_rng(0)
    steady = (rng.random((5, 1000)) < 0.019).astype(float)
    noisy = (rng.random((5, 1000)) < np.array([[0.3], [0.9], [0.5], [0.8], [0.6]])).astype(float)
    beside_noise, beside_itself = (judge([steady, other])[0] for other in (noisy, steady))
    assert beside_noise == beside_itself
    assert beside_noise.sign == 1


def test_one_seed_has_the_interval_of_its_runs_own_report():
    scores = [1.0] * 8 + [0.0] * 2
    assert mean_score(np.array([scores])) == pytest.approx(proportion(scores))


def test_with_one_source_of_noise_the_interval_is_students():
    values = np.array([0.1, 0.5, 0.2, 0.9])
    low, high = ttest_1samp(values, 0).confidence_interval()
    for scores in (np.tile(values, (3, 1)), np.tile(values[:, None], 50), values[None]):
        assert spread(scores).half_width() == pytest.approx((high - low) / 2)


def test_agreement_is_not_certainty_and_one_seed_gives_no_verdict():
    assert mean_change(np.zeros((3, 30))).high > 0.05
    assert mean_score(np.zeros((3, 30))).high == pytest.approx(0.1135, abs=1e-4)
    assert [(j.sign, j.detectable) for j in judge([np.ones((1, 100))])] == [(0, None)]
    assert [j.sign for j in judge([np.ones((2, 100)), -np.ones((2, 100))])] == [1, -1]


def verdicts(*responses):
    return [grade(response, "1/2") for response in responses]


def test_pass_at_k_is_the_mean_over_all_subsets():
    group = verdicts("0.5", "3", "4", "1/2", "5", "6")
    for k in range(1, 7):
        assert pass_at(k, group) == pytest.approx(fmean(any(v.correct for v in c) for c in combinations(group, k)))
    assert (some_ks(6), some_ks(4), some_ks(0)) == ([1, 2, 4, 6], [1, 2, 4], [])


def test_the_vote_pools_equal_answers_and_splits_ties():
    assert majority_vote(verdicts("0.5", r"\boxed{\frac12}", "3", "", "", "")) == 1
    assert majority_vote(verdicts("0.5", "3")) == 0.5
    assert majority_vote(verdicts("0.5", "3", "3.0")) == majority_vote(verdicts("")) == 0


@pytest.mark.parametrize("problems", [30, 50, 80, 100])
def test_one_right_answer_in_two_seeds_is_known_to_be_few(problems):
    scores = np.zeros((2, problems))
    scores[0, 3] = 1
    assert mean_score(scores).high < 4 / problems
