"""What a study found: its comparisons and its verdict, recomputed from the stored episodes of its runs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from zerorl.analysis.arms import Arm, paired
from zerorl.analysis.comparable import unstated_difference
from zerorl.analysis.crossed import ALPHA, judge, mean_change, mean_score
from zerorl.analysis.measures import MEASURES, Measure, find_measure
from zerorl.analysis.summary import Summary, points, quoted
from zerorl.analysis.verdicts import Comparison, verdict
from zerorl.analysis.wording import report_parts
from zerorl.plugins.methods import Method
from zerorl.store.run_folder import RunFolder, read_versioned, study_run

USUAL_MARGIN = 5  # points


def compared_pairs(info: Mapping[str, Any]) -> list[tuple[str, str]]:
    """From a study's description: each arm with the baseline, and then the further pairs that it names."""
    pairs = [(arm["name"], info["baseline"]) for arm in info["arms"] if arm["name"] != info["baseline"]]
    return list(dict.fromkeys([*pairs, *map(tuple, info["compare"])]))


def set_alpha(place: int, sets: int) -> float:
    """The first set has half of the 5% chance of a false winner, and the other sets share the rest."""
    return ALPHA if sets == 1 else ALPHA / 2 / (sets - 1 if place else 1)


def depends_on_seed(measure: Measure, any_stage: bool) -> bool:
    """Without a stage, a model's greedy responses are the same for every seed."""
    return measure is not MEASURES["accuracy"] or any_stage


class Outcome:
    def __init__(self, path: Path) -> None:
        self.info = info = read_versioned(path / "study.json")
        self.measure = find_measure(info.get("metric", "accuracy"))
        self.arms: dict[str, Arm] = {}
        """The arms that have a finished run."""
        self.missing: list[tuple[str, int, str]] = []
        """Each run that has not finished or cannot be compared: its arm, its seed and why."""
        self.has_other_inputs = False
        compared: list[Summary] = []
        for arm in info["arms"]:
            runs = {}
            for seed in info["seeds"]:
                folder = RunFolder(path / study_run(arm["folder"], seed))
                if not folder.finished():
                    why = info["errors"].get(study_run(arm["folder"], seed), "It has not finished.")
                    self.missing.append((arm["name"], seed, why))
                elif changed := unstated_difference(run := Summary(folder), arm, compared):
                    self.has_other_inputs = True
                    why = f"It is left out, since {changed} changed between the study's runs. Run the study again."
                    self.missing.append((arm["name"], seed, why))
                else:
                    runs[seed] = run
                    compared.append(run)
            if runs:
                self.arms[arm["name"]] = Arm(arm["name"], runs, arm["settings"])
        if (
            self.measure is MEASURES["pass@k"]
            and len(ks := {a.first.spec.eval.samples for a in self.arms.values()}) == 1
        ):
            self.measure = replace(self.measure, label=self.measure.label.replace("pass@k", f"pass@{min(ks)}"))
        self.baseline = self.arms.get(info["baseline"])
        leading = sorted(self.arms.values(), key=lambda arm: arm is not self.baseline)
        self.sets = list(dict.fromkeys(name for arm in leading for name in arm.first.sizes))

    def distribution(self, name: str) -> str:
        """A set's label. It has none unless the study names sets of the kind trained on, or it is `heldout`."""
        named = [given for given in self.info["in_distribution"] if given in self.sets]
        if name in named or (name == "heldout" and not named):
            return "in distribution"
        return "out of distribution" if named else ""

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The comparisons of accuracy."""
        return self._compare(MEASURES["accuracy"])

    @cached_property
    def answers(self) -> list[Comparison]:
        """The comparisons of the measure that answers the study's question."""
        return self.comparisons if self.is_about_accuracy else self._compare(self.measure)

    @property
    def is_about_accuracy(self) -> bool:
        return self.measure is MEASURES["accuracy"]

    def _compare(self, measure: Measure) -> list[Comparison]:
        pairs = [(self.arms[a], self.arms[b]) for a, b in compared_pairs(self.info) if {a, b} <= self.arms.keys()]
        margin = self.info.get("margin") if measure is self.measure or self.measure.is_share else None
        margin = (margin or USUAL_MARGIN) / 100 if measure.is_share else margin
        found, sets = [], self.sets if measure.is_by_set else self.sets[:1]
        seeds_matter = depends_on_seed(measure, any(arm.first.spec.stage_steps for arm in self.arms.values()))
        for place, name in enumerate(sets):
            scores = {arm.name: measure.scores(arm, name) for arm in self.arms.values()}
            usable = [(a, b, d) for a, b in pairs if (d := paired(scores[a.name], scores[b.name])).size]
            judgements = judge([d for _, _, d in usable], set_alpha(place, len(sets)), measure.is_share, seeds_matter)
            for (a, b, differences), judgement in zip(usable, judgements, strict=True):
                ours, theirs = (float(scores[arm.name].to_numpy(float).mean()) for arm in (a, b))
                found.append(Comparison(a, b, name, differences, judgement, (ours, theirs), margin))
        return found

    def on(self, name: str) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.set == name]

    def verdicts(self, on_accuracy: bool = False) -> dict[str, str]:
        """For each set, what may be said about the study's measure, or else about accuracy."""
        found, measure = (self.comparisons, MEASURES["accuracy"]) if on_accuracy else (self.answers, self.measure)
        by_set = {name: [comparison for comparison in found if comparison.set == name] for name in self.sets}
        return {name: verdict(comparisons, measure) for name, comparisons in by_set.items() if comparisons}

    def subject(self, name: str) -> str:
        """What the verdict for a set is about."""
        if self.is_about_accuracy:
            return f"On {name}"
        return f"On {name}, in {self.measure.label}" if self.measure.is_by_set else f"In {self.measure.label}"

    def headline(self) -> str:
        for name, said in self.verdicts().items():
            return " ".join([f"{self.subject(name)}: {said}", *self.remarks()])
        if self.baseline is None:
            return f"No verdict: the baseline, {quoted(self.info['baseline'])}, has no finished run."
        if not (scores := self.measure.scores(self.baseline, self.sets[0])).size:
            return " ".join([f"No verdict: the baseline has no figures for {self.measure.label}.", *self.remarks()])
        if len(self.info["arms"]) > 1:
            return "No verdict: no other arm has a finished run with the baseline's seeds, problems and measure."
        if self.is_about_accuracy:
            return self._alone(self.baseline)
        level = self.measure.level(scores.to_numpy(float).mean())
        return f"{self.subject(self.sets[0])}: {quoted(self.baseline.name)} has a mean of {level}."

    def _alone(self, arm: Arm) -> str:
        """A study of one arm has nothing to compare it with but the model that it began from."""
        primary_set, seeds = arm.first.primary_set, f"{len(arm.runs)} seed{'s' * (len(arm.runs) > 1)}"
        after = arm.scores(primary_set)
        score = mean_score(after.to_numpy(float))
        interval = f"{score.low:.1%} to {score.high:.1%}"
        said = f"On {primary_set}: {quoted(arm.name)} scores {score.value:.1%} over {seeds} ({interval})."
        if not arm.first.spec.last_step:
            return said
        before = arm.scores(primary_set, at_start=True)
        return f"{said} Training changed that by {points(mean_change(paired(after, before)))}."

    @property
    def methods(self) -> list[Method]:
        """The published methods that any arm uses."""
        return list(dict.fromkeys(method for arm in self.arms.values() for method in arm.first.spec.methods))

    def remarks(self) -> list[str]:
        """What must be said beside the verdict."""
        said = [caveat(self) for caveat in report_parts(self.methods, "caveat")]
        if not all(arm.first.has_gold for arm in self.arms.values()):
            said.append(
                "The problems have no gold answers, so there is no accuracy. Set metric=reward for a verdict."
                if self.is_about_accuracy
                else ""
            )
        for arm in self.arms.values():
            said += [
                f"{quoted(arm.name)} was trained on {n:,} problems of {name}."
                for name, n in arm.first.trained_on.items()
            ]
        return list(filter(None, said))

    def mismatches(self) -> dict[str, list[str]]:
        """For each arm that was evaluated under other settings than the baseline, which."""
        found = {}
        for arm in self.arms.values():
            usual = (self.baseline or next(iter(self.arms.values()))).first
            differing = [
                key
                for run in arm.runs.values()
                for name in run.sizes.keys() & usual.sizes.keys()
                for key in run.differing_conditions(usual, name)
            ]
            differing += ["the evaluation sets"] if arm.first.sizes.keys() != usual.sizes.keys() else []
            if differing:
                found[arm.name] = sorted(set(differing))
        return found
