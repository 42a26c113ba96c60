"""The figure beside the answer of a study with many arms: all of them in order, against the baseline."""

from matplotlib.figure import Figure
from pydantic import BaseModel, Field, FiniteFloat

from zerorl.analysis.outcome import Outcome
from zerorl.analysis.plots import COLOURS, INK, chart, short_labels
from zerorl.analysis.summary import quoted

FEWEST_RANKED = 6
MAX_RANKED = 16


class Rank(BaseModel):
    arm: str
    difference: FiniteFloat
    interval: tuple[FiniteFloat, FiniteFloat] | None
    level: str


class Ranking(BaseModel):
    title: str
    caption: str
    axis: str
    ranks: list[Rank] = Field(min_length=1, max_length=MAX_RANKED)

    def figure(self, width: float = 4.6) -> Figure:
        short = short_labels({rank.arm: rank for rank in self.ranks}, 20)
        with chart(self.axis, (width, max(2.9, 0.6 + 0.21 * len(self.ranks)))) as (figure, axes):
            axes.axvline(0, color=INK, linewidth=0.8)
            for y, rank in enumerate(self.ranks):
                low, high = rank.interval or (0, 0)
                colour = COLOURS[0] if low > 0 else COLOURS[1] if high < 0 else COLOURS[4]
                if rank.interval:
                    axes.plot(rank.interval, [y, y], color=colour, linewidth=1.6)
                face = colour if low > 0 or high < 0 else "white"
                axes.plot(rank.difference, y, "o", color=colour, mfc=face, markersize=5.5)
            axes.set_yticks(range(len(self.ranks)), [f"{short[rank.arm]}  {rank.level}" for rank in self.ranks])
            axes.set_ylim(len(self.ranks) - 0.4, -0.6)
            axes.grid(axis="y", visible=False)
        return figure


def ranking_of(outcome: Outcome) -> Ranking | None:
    measure, name, baseline = outcome.measure, outcome.sets[0], outcome.info["baseline"]
    found = [c for c in outcome.answers if c.set == name and c.against.name == baseline]
    if len(found) + 1 < FEWEST_RANKED:
        return None
    scale, sign = 100 if measure.is_share else 1, 1 if measure.best == "lowest" else -1
    ranks = []
    for c in sorted(found, key=lambda c: sign * c.judgement.change.value)[: MAX_RANKED - 1]:
        wide = c.judgement.corrected
        interval = (scale * wide.low, scale * wide.high) if wide else None
        level = measure.level(c.levels[0])
        ranks.append(Rank(arm=c.arm.name, difference=scale * c.judgement.change.value, interval=interval, level=level))
    own = outcome.scores(measure, outcome.baseline, name, False).to_numpy(float).mean()
    ranks.append(Rank(arm=baseline, difference=0, interval=None, level=measure.level(own)))
    return Ranking(
        title=outcome.title(measure, name),
        caption="A filled dot differs from the baseline.",
        axis=f"{measure.unit.strip() or 'difference'} against {quoted(baseline[:20])}",
        ranks=sorted(ranks, key=lambda rank: sign * rank.difference),
    )
