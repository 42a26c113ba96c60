"""What a method's part of a report is built from. None of it needs torch."""

from zerorl.analysis.arms import Arm, by_problem, paired, problem_key
from zerorl.analysis.crossed import Judgement, judge, mean_change, mean_score
from zerorl.analysis.intervals import Estimate, proportion
from zerorl.analysis.measures import Measure
from zerorl.analysis.metrics import accuracy
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.plots import COLOURS, chart, curves, short_labels
from zerorl.analysis.study_plots import bands
from zerorl.analysis.summary import Summary, ends, gain, listed, points, score
from zerorl.experiment.results import RunLike, path_of
from zerorl.report.cards import card
from zerorl.report.exhibits import Addition, Cell, Chart, Share, Table
from zerorl.report.markup import section, templates
from zerorl.widgets.view import View, check
