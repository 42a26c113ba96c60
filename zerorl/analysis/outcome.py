"""What a study found: its comparisons and its verdict, recomputed from the stored episodes of its runs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from zerorl.analysis.arms import Arm, paired
from zerorl.analysis.claims import OWN_START
from zerorl.analysis.comparable import unstated_difference
from zerorl.analysis.costs import Cost, cost_of
from zerorl.analysis.crossed import ALPHA, Judgement, judge_one
from zerorl.analysis.edits import late_changes, look_number, share_of_alpha
from zerorl.analysis.measures import MEASURES, Measure, find_measure
from zerorl.analysis.sensitivity import edge_remarks
from zerorl.analysis.summary import Summary, listed, quoted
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


def _cost(entry: Mapping[str, Any], runs: dict[int, Summary]) -> Cost:
    """A study that only scores another's models records what those cost."""
    return Cost(*entry["cost"]) if "cost" in entry else cost_of(runs)


def _excess(arm: Arm, other: Arm) -> str:
    return (
        f"{quoted(arm.name)} sampled {arm.cost.tokens / other.cost.tokens:.2g} times the tokens of {quoted(other.name)}"
    )


class Outcome:
    def __init__(self, path: Path) -> None:
        self.info = info = read_versioned(path / "study.json")
        self.metric: str = info.get("metric", "accuracy")
        self.places: dict[str, int] = {arm["name"]: place for place, arm in enumerate(info["arms"])}
        self.arms: dict[str, Arm] = {}
        """The arms that have a finished run."""
        self.missing: list[tuple[str, int, str]] = []
        """Each run that has not finished or cannot be compared: its arm, its seed and why."""
        self.has_other_inputs = False
        self.scores = cache(lambda measure, arm, name, at_start: measure.scores(arm, name, at_start))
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
                self.arms[arm["name"]] = Arm(arm["name"], runs, arm["settings"], _cost(arm, runs))
        self.matched: dict[tuple[str, str], Arm] = {}
        """For two arms that differ in cost, the costlier as it was trained again at the cost of the other."""
        for entry in info.get("matched", ()):
            if matched := self._matched(path, entry, compared):
                self.matched[entry["name"], entry["against"]] = matched
        self.plans = info.get("plans", [])
        self.tunings = {arm["name"]: arm["tuning"] for arm in info["arms"] if "trials" in arm.get("tuning", ())}
        self.measure = self.measure_named(self.metric)
        self.baseline = self.arms.get(info["baseline"])
        leading = sorted(self.arms.values(), key=lambda arm: arm is not self.baseline)
        self.sets = list(dict.fromkeys(name for arm in leading for name in arm.first.sizes))

    def _matched(self, path: Path, entry: Mapping[str, Any], others: list[Summary]) -> Arm | None:
        """None unless each seed that the two arms share has finished at that cost, on the arm's own inputs."""
        if not {entry["name"], entry["against"]} <= self.arms.keys():
            return None
        arm, planned = self.arms[entry["name"]], self.info["arms"][self.places[entry["name"]]]
        seeds = [seed for seed in arm.runs if seed in self.arms[entry["against"]].runs]
        folders = {seed: RunFolder(path / study_run(entry["folder"], seed)) for seed in seeds}
        runs = {seed: Summary(folder) for seed, folder in folders.items() if folder.finished()}
        if (
            not runs
            or len(runs) < len(seeds)
            or any(unstated_difference(run, planned, others) for run in runs.values())
        ):
            return None
        return Arm(arm.name, runs, arm.settings, _cost(entry, runs))

    def _judged_pairs(self) -> list[tuple[Arm, Arm]]:
        """The pairs of the tables and of `expect`, each in both orders."""
        expected = [(each["arm"], each.get("against") or self.info["baseline"]) for each in self.info.get("expect", ())]
        pairs = dict.fromkeys(pair for a, b in (*compared_pairs(self.info), *expected) for pair in ((a, b), (b, a)))
        return [(self.arms[a], self.arms[b]) for a, b in pairs if {a, b} <= self.arms.keys()]

    def unequal_pairs(self) -> list[tuple[Arm, Arm]]:
        """Those that must be compared at equal cost, with the costlier arm first."""
        return [(arm, other) for arm, other in self._judged_pairs() if arm.cost.is_unfair_to(other.cost)]

    def measure_named(self, metric: str) -> Measure:
        measure, ks = find_measure(metric), {arm.first.spec.eval.samples for arm in self.arms.values()}
        if metric == "pass@k" and len(ks) == 1:
            return replace(measure, label=measure.label.replace("pass@k", f"pass@{min(ks)}"))
        return measure

    def set_label(self, name: str) -> str:
        """The set in the study's own words, if it has any for it."""
        return self.info.get("descriptions", {}).get(name) or ("held-out problems" if name == "heldout" else name)

    def title(self, measure: Measure, name: str) -> str:
        """For a figure of a measure on a set."""
        title = measure.label.removeprefix("the ") + (f", on {self.set_label(name)}" if measure.is_by_set else "")
        return title[0].upper() + title[1:]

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
        sets = self.sets if measure.is_by_set else self.sets[:1]
        found = (self.compare_as_in_tables(*pair, name, measure) for name in sets for pair in pairs)
        return list(filter(None, found))

    def compare_as_in_tables(self, arm: Arm, against: Arm, name: str, measure: Measure) -> Comparison | None:
        """With the share of the 5% that each of the study's pairs has on this set."""
        alpha = set_alpha(self.sets.index(name), len(self.sets) if measure.is_by_set else 1)
        return self.compare(arm, against, name, measure, len(compared_pairs(self.info)), alpha=alpha)

    def compare(
        self,
        arm: Arm,
        against: Arm | None,
        name: str,
        measure: Measure,
        family: int,
        margin: float | None = None,
        alpha: float = ALPHA,
    ) -> Comparison | None:
        """An arm against another, or else against its own step 0. None if they share no scores.

        A measure that has a better end is compared at equal cost. An arm that still costs more cannot win on it.
        """
        names = arm.name, (against or arm).name
        is_matched = bool(against and measure.best) and (names in self.matched or names[::-1] in self.matched)
        if against and is_matched:
            arm, against = self.matched.get(names, arm), self.matched.get(names[::-1], against)
        ours, theirs = self.scores(measure, arm, name, False), self.scores(measure, against or arm, name, not against)
        if not (differences := paired(ours, theirs)).size:
            return None
        if measure.label == self.measure.label or (measure.is_share and self.measure.is_share):
            margin = margin or self.info.get("margin")
        margin = (margin or USUAL_MARGIN) / 100 if measure.is_share else margin
        seeds_matter = depends_on_seed(measure, any(each.first.spec.stage_steps for each in self.arms.values()))
        alpha *= share_of_alpha(look_number(self.plans, *names))
        judgement, excess = judge_one(differences, family, alpha, measure.is_share, seeds_matter), None
        if against and measure.best and judgement.sign:
            winner, loser = (arm, against) if (judgement.sign > 0) == (measure.best == "highest") else (against, arm)
            if winner.cost.is_unfair_to(loser.cost):
                judgement, excess = Judgement(judgement.change, 0, None), _excess(winner, loser)
        first, second = (float(side.to_numpy(float).mean()) for side in ours.align(theirs, join="inner"))
        against = against or replace(arm, name=OWN_START)
        return Comparison(arm, against, name, differences, judgement, (first, second), margin, is_matched, excess)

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
        return list(filter(None, [*said, *self._cost_remarks(), *edge_remarks(self.tunings), self.edits_remark()]))

    def _cost_remarks(self) -> list[str]:
        said = []
        for arm, other in (pair for pair in self._judged_pairs() if pair[0].cost.exceeds(pair[1].cost)):
            is_matched = (arm.name, other.name) in self.matched
            said.append(_excess(arm, other) + (", so it was trained again at that cost." if is_matched else "."))
        return said if len(said) < 4 else [f"In {len(said)} comparisons, the arms' tokens differed by over a tenth."]

    def edits_remark(self) -> str:
        if not (changes := late_changes(self.plans)):
            return ""
        is_widened = any(look_number(self.plans, a.name, b.name) > 1 for a, b in self._judged_pairs())
        widened = " The intervals are wider for looking again with other seeds." if is_widened else ""
        return f"After results were seen, {listed(changes, 6)}.{widened}"

    def mismatches(self) -> dict[str, list[str]]:
        """For each arm that was evaluated under other settings than the baseline, which.

        Between two uses of one untrained model, those settings are what is compared, so only their problems count.
        """
        found = {}
        for arm in self.arms.values():
            usual = (self.baseline or next(iter(self.arms.values()))).first
            specs = arm.first.spec, usual.spec
            has_same_weights = specs[0].model == specs[1].model and not any(spec.last_step for spec in specs)
            differing = [
                key
                for run in arm.runs.values()
                for name in run.sizes.keys() & usual.sizes.keys()
                for key in run.differing_conditions(usual, name)
                if key == "the problems" or not has_same_weights
            ]
            # A further set, such as a mixture brings, changes no comparison.
            differing += ["the evaluation sets"] if usual.sizes.keys() - arm.first.sizes.keys() else []
            if differing:
                found[arm.name] = sorted(set(differing))
        return found
