"""What a method's part of a report is built from. None of it needs torch."""

from zerorl.analysis.intervals import proportion
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.plots import chart
from zerorl.analysis.study_plots import bands
from zerorl.analysis.summary import Summary
from zerorl.report.exhibits import Addition, Chart, Share, Table
from zerorl.report.markup import section
from zerorl.system.files import read_lines

__all__ = [
    "Addition",
    "Chart",
    "Outcome",
    "Share",
    "Summary",
    "Table",
    "bands",
    "chart",
    "proportion",
    "read_lines",
    "section",
]
