"""What a method in `zerorl/methods/` is written with. `docs/methods.md` shows how.

This module has what declares a method, and is quick to import. `running` has the parts of a run, and `reporting` those
of a report.
"""

from zerorl.plugins.methods import Method
from zerorl.records import Episode, Move, Problem, Turn, Verdict
from zerorl.seeds import derive
from zerorl.spec.section import INPUT_PATH, RUNS_CODE, Commas, Fraction, Section, Text

__all__ = [
    "INPUT_PATH",
    "RUNS_CODE",
    "Commas",
    "Episode",
    "Fraction",
    "Method",
    "Move",
    "Problem",
    "Section",
    "Text",
    "Turn",
    "Verdict",
    "derive",
]
