"""The part of a report that asks whether reflection was there before, whether it helps and whether it is a cause."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from zerorl.analysis.arms import Arm, paired
from zerorl.analysis.crossed import judge, mean_change
from zerorl.analysis.markers import BEHAVIOURS
from zerorl.analysis.measures import reflection_share
from zerorl.analysis.reflection import TIERS, TURNS, Response, rates, turn, turns, with_and_without
from zerorl.analysis.summary import listed, points, quoted
from zerorl.report.exhibits import Cell, Share, Table

MAX_TRANSCRIPTS = 12
PROBES = (
    ("markers banned", "banned", "sampled", "free sampling"),
    ("“Wait” forced", "forced", "sampled", "free sampling"),
    ("“Wait” forced", "forced", "continued", "“So” forced"),
)
Subjects = Mapping[str, Sequence[Response]]
"""The responses of each arm, or of each stretch of another tool's run."""


@dataclass(frozen=True)
class Question:
    title: str
    answer: str
    note: str = ""
    tables: list[Table] = field(default_factory=list)


def of_arms(arms: Sequence[Arm]) -> list[Question]:
    before: dict[str, Sequence[Response]] = {}
    for arm in arms:  # arms that began alike share a row
        if not any(_texts(arm.untrained) == _texts(other) for other in before.values()):
            before[f"step 0 of {arm.name}"] = arm.untrained
    if len(before) == 1:
        before = {"step 0": arms[0].untrained}
    trained = {arm.name: arm.trained for arm in arms if arm.first.spec.last_step}
    questions = [was_there(before, trained, "tokens"), what_changed(arms), helps(before | trained), is_cause(arms)]
    return [question for question in questions if question.answer]


def was_there(before: Subjects, after: Subjects, unit: str) -> Question:
    def share(name: str, found: Sequence[Response]) -> str:
        return f"{quoted(name)} {rates(found, 'strict').share:.1%}"

    if not before:
        said = "These responses do not say: none is from step 0."
    elif len(before) > 1:
        shares = listed([share(*subject) for subject in before.items()])
        said = f"The arms begin differently. Responses with a strict marker: {shares}."
    else:
        name, found = next(iter(before.items()))
        strict, loose = (sum(bool(response.marks(tier)) for response in found) for tier in TIERS)
        opening = "Yes" if strict >= max(2, len(found) / 100) else "Barely" if strict else "Not in this sample"
        said = f"{opening}. At {name}, {strict:,} of {len(found):,} responses have a strict marker"
        said += f" and {loose:,} {'has' if loose == 1 else 'have'} one of either tier."
    if after:
        said += f" Responses with a strict marker{' later' * bool(before)}: "
        said += listed([share(*subject) for subject in after.items()]) + "."
    rows: list[dict[str, Cell]] = []
    kinds: list[dict[str, Cell]] = []
    for name, found in {**before, **after}.items():
        row: dict[str, Cell] = {"Responses of": name, "Count": len(found)}
        for tier in TIERS:
            rate, title = rates(found, tier), tier.title()
            row[f"{title}: responses with one"] = Share(rate.share)
            row |= {f"{title}: per response": rate.per_response, f"{title}: per 1,000 {unit}": rate.per_thousand}
        rows.append(row)
        if hits := [hit for response in found for hit in response.hits]:
            counts = Counter(hit.behaviour for hit in hits)
            commonest = ", ".join(f"{marker} ({n:,})" for marker, n in Counter(h.marker for h in hits).most_common(3))
            behaviours = {kind.title(): counts[kind] for kind in BEHAVIOURS if kind != "other" or counts[kind]}
            kinds.append({"Markers of": name, **behaviours, "Commonest": commonest})
    note = "Markers are whole words in the model's own text. The loose tier includes the strict."
    return Question("Was it there before training?", said, note, [Table("markers", rows), Table("behaviours", kinds)])


def what_changed(arms: Sequence[Arm]) -> Question:
    """Each arm against its own start, and how much of its gain is left when it may not reflect."""
    rows: list[dict[str, Cell]] = []
    said = []
    for arm in (arm for arm in arms if arm.first.spec.last_step and arm.first.has_gold):
        primary_set, mode = arm.first.primary_set, "sampled" if arm.first.spec.eval.samples else "greedy"
        row: dict[str, Cell] = {"Arm": arm.name}
        shares, lengths = [], []
        for at_start in (True, False):
            shares.append(reflection_share(arm, primary_set, at_start).to_numpy(float).mean())
            lengths.append(
                arm.scores(primary_set, mode, lambda g: fmean(e.tokens for e in g), at_start).to_numpy(float).mean()
            )
        before = arm.scores(primary_set, mode, at_start=True)
        gain = mean_change(paired(arm.scores(primary_set, mode), before))
        row |= {"Reflects before": Share(shares[0]), "Reflects after": Share(shares[1])}
        row |= {"Tokens before": lengths[0], "Tokens after": lengths[1]}
        row |= {"Accuracy before": Share(before.to_numpy(float).mean()), "Gain": Share(gain, signed=True)}
        text = f"In {quoted(arm.name)}, reflection goes from {shares[0]:.1%} of responses to {shares[1]:.1%}"
        text += (
            f", length from {lengths[0]:.0f} tokens to {lengths[1]:.0f}, and {mode} accuracy changes by {points(gain)}"
        )
        if not (banned := arm.scores(primary_set, "banned")).empty:
            row["Gain, markers banned"] = Share(left := mean_change(paired(banned, before)), signed=True)
            text += f"; with the markers banned, by {points(left)}"
        rows.append(row)
        said += [f"{text}."] * any(shares)
    note = "On the first set: its samples if there are any, and otherwise its greedy responses. Gains are in points."
    return Question("What did training change?", " ".join(said[:6]), note, [Table("reflection-changes", rows)])


def helps(subjects: Subjects) -> Question:
    title = "Does it help?"
    if not any(response.graded for found in subjects.values() for response in found):
        return Question(title, "This cannot be told without gold answers.")
    changes: list[dict[str, Cell]] = []
    contrasts: list[dict[str, Cell]] = []
    total: Counter[str] = Counter()
    clear = []
    for name, found in subjects.items():
        for tier in TIERS:
            if tier == "loose" and all(hit.tier == "strict" for response in found for hit in response.hits):
                continue
            if counts := turns(found, tier):
                changes.append({"Responses of": name, "Tier": tier} | {k.capitalize(): counts[k] for k in TURNS})
                total += counts if tier == "strict" else Counter()
            if both := with_and_without(found, tier):
                row: dict[str, Cell] = {"Responses of": name, "Tier": tier, "Problems with both": both.problems}
                row |= {"With a marker": Share(both.with_marker), "Without": Share(both.without)}
                contrasts.append(row | {"Difference": Share(both.change, signed=True)})
                if tier == "strict" and both.change.excludes_zero:
                    clear.append(f"{quoted(name)} ({points(both.change)})")
    said = "No response has a strict marker, so there is nothing to judge."
    if total:
        said = (
            f"Of {total.total():,} responses with a strict marker, {total['wrong to right']:,} went from wrong to "
            f"right after it and {total['right to wrong']:,} from right to wrong. "
        )
        if unanswered := total["no answer yet"]:
            said += f"That cannot be told for {unanswered:,} of them, where no marker follows a stated answer. "
        said += "On the same problem, "
        if clear:
            said += f"accuracy with a marker differs from accuracy without one for {listed(clear)}."
        elif any(row["Tier"] == "strict" for row in contrasts):
            said += "responses with a marker cannot be told from those without."
        else:
            said += "there are never responses both with and without one to compare."
    note = (
        "The answer that stood at the first marker after a stated answer is set against the final one. These are "
        "associations: a model may reflect because it has gone wrong. The intervals cover the choice of problems."
    )
    return Question(title, said, note, [Table("turnarounds", changes), Table("with-and-without", contrasts)])


def is_cause(arms: Sequence[Arm]) -> Question:
    title = "Is it a cause?"
    tried = [(arm, *probe) for arm in arms if arm.first.spec.reflection.probes for probe in PROBES]
    scores = [[arm.scores(arm.first.primary_set, mode) for mode in modes] for arm, _, *modes, _ in tried]
    usable = [(probe, pair) for probe, pair in zip(tried, scores, strict=True) if not pair[0].empty]
    if not usable:
        return Question(title, "Not tested. Set reflection.probes=true to ban the markers and to force “Wait”.")
    judgements = judge([paired(*pair) for _, pair in usable])
    rows: list[dict[str, Cell]] = []
    effects = []
    for ((arm, probe, _, _, control), pair), judgement in zip(usable, judgements, strict=True):
        verdict = {1: "raises accuracy", -1: "lowers accuracy", 0: "none detectable"}[judgement.sign]
        row: dict[str, Cell] = {"Arm": arm.name, "Probe": probe, "Against": control}
        row |= {"Accuracy": Share(pair[0].to_numpy().mean()), "Difference": Share(judgement.change, signed=True)}
        row["Corrected"] = Share(judgement.corrected, signed=True) if judgement.corrected else None
        rows.append(row | {"Effect": "one seed: no verdict" if judgement.detectable is None else verdict})
        if judgement.sign:
            effects.append(f"in {quoted(arm.name)}, {probe} {verdict} against {control} ({points(judgement.change)})")
    limits = [min(1.0, judgement.detectable) for judgement in judgements if judgement.detectable is not None]
    if effects:
        rest = "The table has more." if len(effects) > 6 else "Any other probe made no detectable difference."
        said = f"An effect was found: {'; '.join(effects[:6])}. {rest}"
    elif limits:
        said = f"No probe made a detectable difference. One of {100 * max(limits):.0f} points would have been seen."
    else:
        said = "One seed gives the differences below, but no verdict."
    note = (
        "Final models, sampled on the first set. A forced word follows each sample's first answer, or its end if it "
        "states none. “So” is the control: it buys the same extra tokens without the marker. Since there are "
        "several probes, an effect is judged by the corrected interval, which is wider."
    )
    return Question(title, said, note, [Table("probes", rows)])


def transcripts(subjects: Subjects) -> list[tuple[str, Response]]:
    """Each subject's first response of each kind, taken in turns. None is picked by hand."""
    queues = []
    for name, found in subjects.items():
        firsts: dict[str, Response] = {}
        for response in [response for response in found if response.hits][:2000]:
            tier = "strict" if response.marks("strict") else "loose"
            firsts.setdefault(turn(response, tier) or f"a {tier} marker", response)
        order = sorted(firsts, key=lambda kind: TURNS.index(kind) if kind in TURNS else len(TURNS))
        queue = [(f"{name} · {kind}", firsts[kind]) for kind in order]
        queues.append(queue or [(f"{name} · no marker", response) for response in found[:1]])
    taken = sorted(((i, j) for j, queue in enumerate(queues) for i in range(len(queue))))[:MAX_TRANSCRIPTS]
    return [queues[j][i] for i, j in sorted(taken, key=lambda place: place[::-1])]


def _texts(found: Sequence[Response]) -> list[str]:
    return [response.text for response in found]
