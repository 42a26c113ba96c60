"""A study's figures whose horizontal axis is not the step: pass@k, a swept setting, and entropy."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from zerorl.analysis.arms import Arm
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.samples import some_ks
from zerorl.analysis.study_plots import bands, paths
from zerorl.report.exhibits import Chart
from zerorl.report.study_tables import pass_score

FEWEST_SWEPT = 3


def pass_at_k(arms: Sequence[Arm], name: str, places: Mapping[str, int]) -> Chart:
    """Each arm at its end, and each model that an arm began from and that is no arm itself."""

    def curve(arm: Arm, at_start: bool) -> pd.DataFrame:
        ks = some_ks(arm.first.spec.eval.samples)
        return pd.DataFrame(
            {k: arm.scores(name, "sampled", partial(pass_score, k), at_start).mean(axis=1) for k in ks}
        ).T

    ends, starts = {arm.name: curve(arm, False) for arm in arms}, dict[str, pd.DataFrame]()
    for arm in arms:
        if not any(map((start := curve(arm, True)).equals, (*ends.values(), *starts.values()))):
            starts[arm.name] = start
    return Chart(
        f"pass@k on {name}", "A dotted line is before training." * bool(starts), bands(ends, places, True, "k", starts)
    )


def entropy_against_accuracy(arms: Sequence[Arm], name: str, places: Mapping[str, int]) -> list[Chart]:
    """A step's rollout comes from the weights of the step before, so its entropy goes with that step's evaluation."""
    series = {}
    for arm in arms:
        entropy, accuracy = (arm.series(key).mean(axis=1) for key in ("train/entropy", f"eval/{name}/greedy"))
        if entropy.empty:
            continue
        entropy = entropy.set_axis(entropy.index - 1).combine_first(entropy.tail(1))
        if len(points := pd.DataFrame({"x": entropy, "y": accuracy}).dropna()) > 2:
            series[arm.name] = points
    caption = f"Greedy accuracy on {name} at each evaluation. A hollow point is the start of RL."
    return [Chart("Entropy against accuracy", caption, paths(series, places, "nats a token"))] if series else []


def sweeps(outcome: Outcome, name: str) -> Iterator[Chart]:
    """The study's measure against each numeric setting, with a line for each set of arms that differ only in that."""
    arms, measure = list(outcome.arms.values()), outcome.measure
    flats = {arm.name: arm.first.folder.spec().identity() for arm in arms}
    varied = [key for key, value in flats[arms[0].name].items() if any(own[key] != value for own in flats.values())]
    for key in varied:
        lines: dict[str, dict[Any, pd.Series]] = {}
        for arm in (arm for arm in arms if type(flats[arm.name][key]) in (int, float)):
            others = ", ".join(
                f"{other.rpartition('.')[2]}={flats[arm.name][other]}" for other in varied if other != key
            )
            lines.setdefault(others, {})[flats[arm.name][key]] = outcome.scores(measure, arm, name, False).mean(axis=1)
        series = {
            label: pd.DataFrame(line).T.sort_index() for label, line in lines.items() if len(line) >= FEWEST_SWEPT
        }
        if series:
            figure = bands(
                series, {label: i for i, label in enumerate(series)}, measure.is_share and not measure.is_change, key
            )
            where = f", on {name}" if measure.is_by_set else ""
            yield Chart(
                f"By {key}",
                f"{measure.label[0].upper()}{measure.label[1:]}{where}. A band is the range of the seeds.",
                figure,
            )
