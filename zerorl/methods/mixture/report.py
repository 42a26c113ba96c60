"""The training curves of each part of a mixture or a curriculum."""

from collections import Counter

from zerorl.extend.reporting import Addition, Chart, Summary, curves, short_labels

MOST_LINES = 7


def of_run(run: Summary) -> Addition | None:
    drawn: Counter[str] = Counter()
    for row in run.rows:
        drawn.update({key.removeprefix("train/share/"): row[key] for key in row if key.startswith("train/share/")})
    if not (labels := short_labels(sorted(part for part, _ in drawn.most_common(MOST_LINES)))):
        return None
    # A part that a step did not draw has a share of 0 there, and no pass rate.
    rows = [{f"train/share/{part}": 0 for part in labels} | row for row in run.rows if "train/mixed_groups" in row]
    which = f" These are the {MOST_LINES} commonest of {len(drawn)}." if len(drawn) > MOST_LINES else ""
    charts = []
    for key, title, note in (
        ("share", "What was drawn", "Each part's share of a step's samples."),
        ("pass_rate", "Pass rates", "The share of each part's samples that were right."),
    ):
        lines = {f"train/{key}/{part}": label for part, label in labels.items()}
        charts.append(Chart(title, note + which, curves(rows, lines, fraction=True)))
    return Addition(training_charts=charts)
