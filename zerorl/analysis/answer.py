"""A study's answer to its question: a word, one sentence, and the figures that show it."""

from typing import NamedTuple

from pydantic import BaseModel

from zerorl.analysis.arms import Arm
from zerorl.analysis.claims import OWN_START, Expectation, Word, overall, word_for
from zerorl.analysis.measures import Measure
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.panels import Panel, panel_of
from zerorl.analysis.ranking import Ranking, ranking_of
from zerorl.analysis.summary import listed, quoted
from zerorl.analysis.verdicts import Comparison

MAX_PANELS = 3
NEEDS = {"higher": "a lead", "lower": "it to be lower", "same": "no difference"}
NEEDS |= {"not-lower": "it to be no lower", "not-higher": "it to be no higher"}


class Answer(BaseModel):
    """It is plain data, so that a report can carry it."""

    word: str
    """A `Word` or, without `expect`, which arm is best. It is empty for a study of one arm."""
    sentence: str
    panels: list[Panel | Ranking] = []

    @property
    def title(self) -> str:
        return self.word[:1].upper() + self.word[1:]

    def __str__(self) -> str:
        return f"{self.title}. {self.sentence}" if self.word else self.sentence


class Check(NamedTuple):
    """An expectation, with the defaults filled in, and what became of it."""

    expected: Expectation
    measure: Measure
    comparison: Comparison | None
    word: Word


class Evidence:
    """The comparisons on which the answer rests."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        expected = [Expectation(**entry) for entry in outcome.info.get("expect", ())]
        self.checks = [self._check(each, len(expected)) for each in expected] if outcome.arms else []
        self.shown: list[tuple[Measure, Comparison]] = []
        """The comparisons to draw, beginning with those that the sentence gives."""
        word, sentence = self._of_claim() if self.checks else self._of_best_arm()
        firsts: dict[tuple[str, str], tuple[Measure, Comparison]] = {}
        for measure, comparison in self.shown:
            firsts.setdefault((measure.label, comparison.set), (measure, comparison))
        panels: list[Panel | Ranking] = [panel_of(outcome, *each) for each in list(firsts.values())[:MAX_PANELS]]
        if panels and not self.checks and (ranking := ranking_of(outcome)):
            panels = [ranking]
        self.answer = Answer(word=word, sentence=sentence[0].upper() + sentence[1:] + ".", panels=panels)

    def _check(self, expected: Expectation, family: int) -> Check:
        outcome, arms = self.outcome, self.outcome.arms
        defaults = {"against": outcome.info["baseline"], "set": outcome.sets[0], "metric": outcome.metric}
        expected = Expectation(**defaults | expected.model_dump(exclude_none=True))
        measure, found = outcome.measure_named(str(expected.metric)), None
        if expected.arm in arms and (expected.against in arms or expected.against == OWN_START):
            against = arms.get(str(expected.against))
            found = outcome.compare(arms[expected.arm], against, str(expected.set), measure, family, expected.margin)
        return Check(expected, measure, found, word_for(expected.direction, found))

    def _of_claim(self) -> tuple[str, str]:
        word = overall([check.word for check in self.checks])
        kinds = ("holds", "does not hold") if word == "mixed" else (word,)
        firsts = [next(i for i, check in enumerate(self.checks) if check.word == kind) for kind in kinds]
        deciding = [self.checks[i] for i in sorted(firsts)]
        self.shown = [(check.measure, check.comparison) for check in (*deciding, *self.checks) if check.comparison]
        return word, "; but ".join(map(self._of_check, deciding))

    def _of_check(self, check: Check) -> str:
        expected, found = check.expected, check.comparison
        if found is None:
            where = f" on {expected.set}" if check.measure.is_by_set else ""
            pair = f"{quoted(expected.arm)} and {quoted(str(expected.against))}"
            return f"no finished runs give {check.measure.label}{where} for both {pair}"
        said = self._sentence(check.measure, found)
        if check.word == "does not hold":
            return f"{said}, where the claim needs {NEEDS[expected.direction]}"
        is_open = check.word == "cannot tell" and found.judgement.corrected
        return f"{said}, which leaves the claim open" if is_open else said

    def _of_best_arm(self) -> tuple[str, str]:
        """An arm is best if it is ahead of every other, by the rule that the study's tables use."""
        outcome, measure = self.outcome, self.outcome.measure
        if outcome.baseline is None:
            return "cannot tell", f"the baseline, {quoted(outcome.info['baseline'])}, has no finished run"
        name, sign = outcome.sets[0], -1 if measure.best == "lowest" else 1
        scores = {arm.name: outcome.scores(measure, arm, name, False).to_numpy(float) for arm in outcome.arms.values()}
        if not scores[outcome.baseline.name].size:
            return "cannot tell", f"the baseline has no figures for {measure.label}"
        if len(outcome.info["arms"]) == 1:
            return "", self._of_one_arm(outcome.baseline)
        ranked = [outcome.arms[arm] for arm in scores if scores[arm].size]
        ranked.sort(key=lambda arm: -sign * scores[arm.name].mean())

        def leads_of(arm: Arm) -> list[Comparison]:
            others = (other for other in ranked if other is not arm)
            return list(filter(None, (outcome.compare_as_in_tables(arm, other, name, measure) for other in others)))

        # At equal cost, the best arm need not be the one that ended highest.
        contenders = ranked if outcome.matched else ranked[:1]
        leader = next((a for a in contenders if all(c.judgement.sign == sign for c in leads_of(a))), ranked[0])
        if not (leads := leads_of(leader)):
            return "cannot tell", "no other arm has a finished run with the baseline's seeds, problems and measure"
        closest = next((lead for lead in leads if lead.judgement.sign != sign), leads[0])
        self.shown = [(measure, closest)]
        said = self._sentence(measure, closest)
        if closest.judgement.corrected is None:
            return "cannot tell", said
        if closest.judgement.sign == sign and len(leads) == len(outcome.info["arms"]) - 1:
            return f"{quoted(leader.name)} is {'highest' if measure.best is None else 'best'}", said
        against_baseline = [c for c in outcome.answers if c.set == name and c.against.name == outcome.baseline.name]
        if ahead := [quoted(c.arm.name) for c in against_baseline if c.judgement.sign == sign]:
            verb = "leads" if len(ahead) == 1 else "lead"
            said += f"; {listed(ahead, 4)} {verb} the baseline, {quoted(outcome.baseline.name)}"
        return "no arm stands out", said

    def _of_one_arm(self, arm: Arm) -> str:
        """It has nothing to be compared with but the model that it began from."""
        outcome, measure, name = self.outcome, self.outcome.measure, self.outcome.sets[0]
        if arm.first.spec.last_step and (found := outcome.compare(arm, None, name, measure, 1)):
            self.shown = [(measure, found)]
            return self._sentence(measure, found)
        level = measure.level(outcome.scores(measure, arm, name, False).to_numpy(float).mean())
        return f"{self._subject(measure, name)} is {level} for {quoted(arm.name)}"

    def _sentence(self, measure: Measure, comparison: Comparison) -> str:
        (ours, theirs), arm = map(measure.level, comparison.levels), quoted(comparison.arm.name)
        if comparison.is_against_start:
            levels = f"goes from {theirs} to {ours} for {arm}"
        else:
            levels = f"is {ours} for {arm} against {theirs} for {quoted(comparison.against.name)}"
        judgement = comparison.judgement
        interval = (
            f"no verdict, since {comparison.excess}" if comparison.excess else "one seed is too few for a verdict"
        )
        if judgement.corrected:
            interval = f"interval {measure.interval(judgement.corrected)}"
        change = measure.size(judgement.change.value) + measure.unit
        cost = "at equal cost " if comparison.is_matched else ""
        return f"{cost}{self._subject(measure, comparison.set)} {levels}: {change} ({interval})"

    def _subject(self, measure: Measure, name: str) -> str:
        return f"on {self.outcome.set_label(name)}, {measure.label}" if measure.is_by_set else measure.label
