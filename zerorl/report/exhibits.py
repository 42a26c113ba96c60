"""Tables and figures, each shown on the page and written beside it as CSV, LaTeX, SVG or PDF."""

import copy
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from zerorl.analysis.intervals import Estimate
from zerorl.analysis.plots import pdf, svg
from zerorl.errors import ZerorlError
from zerorl.system.files import read_json, replacing, write_json

_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "\u2212": "$-$", "\n": " ", "\u2013": "--"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


@dataclass(frozen=True)
class Share:
    """A fraction that is shown as a percentage or, if it is a change, as signed points."""

    value: float | Estimate
    signed: bool = False
    is_plain: bool = False
    """Set for a figure that is no fraction, such as a length, and so is shown as it is."""

    def _number(self, value: float) -> str:
        sign = "+z" if self.signed else "z"
        return (f"{value:{sign}.4g}" if self.is_plain else f"{100 * value:{sign}.1f}").replace("-", "\u2212")

    @property
    def main(self) -> str:
        number = self._number(self.value.value if isinstance(self.value, Estimate) else self.value)
        return number if self.signed or self.is_plain else f"{number}%"

    @property
    def interval(self) -> str:
        if not isinstance(self.value, Estimate):
            return ""
        return f"{self._number(self.value.low)} to {self._number(self.value.high)}"


Cell = Share | str | int | float | None


@dataclass(frozen=True)
class Table:
    name: str
    rows: list[dict[str, Cell]]

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def is_text(self, column: str) -> bool:
        return any(isinstance(row.get(column), str) for row in self.rows)

    def numbers(self) -> list[dict[str, Any]]:
        """Shares as fractions, with a column for each end of an interval."""
        return [dict(_numbers(row)) for row in self.rows]

    def csv(self) -> str:
        rows = self.numbers()
        columns = list(dict.fromkeys(column for row in rows for column in row))
        text = io.StringIO()
        lines: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
        csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
        return text.getvalue()

    def latex(self) -> str:
        def line(cells: Iterable[Cell]) -> str:
            texts = [f"{c.main} ({c.interval})" if isinstance(c, Share) and c.interval else shown(c) for c in cells]
            return " & ".join(text.translate(str.maketrans(_LATEX)) for text in texts) + r" \\"

        layout = "".join("l" if self.is_text(column) else "r" for column in self.columns)
        body = [line(map(row.get, self.columns)) for row in self.rows]
        head = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{layout}}}", r"\toprule", line(self.columns)]
        return "\n".join([*head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Addition:
    """What a published method adds to the report of a run or a study."""

    template: str | None = None
    """A template that extends the page's own, and is rendered in its place with `context`."""
    context: dict[str, Any] = field(default_factory=dict)
    section: str = ""
    """The HTML of a further section."""
    training_charts: list[Chart] = field(default_factory=list)
    """Charts to show among the training curves."""
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    """These tables and charts are exported beside a study's report."""


def shown(cell: Cell) -> str:
    if isinstance(cell, Share):
        return cell.main
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.2g}" if 0 < abs(cell) < 0.01 else f"{cell:,.2f}"
    return "\u2013" if cell is None else cell


def export(folder: Path, tables: Iterable[Table], charts: Iterable[Chart]) -> None:
    """Write `tables/` and `figures/`. Of what an earlier export wrote there, and only that, nothing stale is left."""
    files: dict[str, bytes] = {}
    for table in filter(None, tables):
        files[f"tables/{table.name}.csv"] = table.csv().encode(errors="backslashreplace")
        files[f"tables/{table.name}.tex"] = table.latex().encode(errors="backslashreplace")
    for chart in charts:
        files[f"figures/{slug(chart.title)}.svg"] = svg(chart.figure).encode(errors="backslashreplace")
        files[f"figures/{slug(chart.title)}.pdf"] = pdf(chart.figure)
    for name, content in files.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(content)
    earlier = read_json(record, "files")["files"] if (record := folder / ".exported.json").exists() else []
    for file in (*folder.glob("tables/*"), *folder.glob("figures/*")):
        if (name := file.relative_to(folder).as_posix()) in earlier and name not in files:
            file.unlink()
    write_json(record, {"files": list(files)})


def figure_named(charts: Sequence[Chart], name: str | None) -> Figure:
    """A copy, which the caller may change. The first if there is no `name`."""
    if not charts:
        raise ZerorlError("The report has no figures yet.")
    if found := next((chart for chart in charts if name is None or slug(chart.title) == slug(str(name))), None):
        return copy.deepcopy(found.figure)
    names = ", ".join(dict.fromkeys(slug(chart.title) for chart in charts))
    raise ZerorlError(f"The report has no figure '{name}'. Choose from: {names}.")


def slug(name: str) -> str:
    return re.sub(r"[^\w.+]+", "-", name.lower()).strip("-.")[:100]


def _numbers(row: dict[str, Cell]) -> Iterator[tuple[str, Any]]:
    for column, cell in row.items():
        value = cell.value if isinstance(cell, Share) else cell
        ends = zip(("", " low", " high"), value, strict=True) if isinstance(value, Estimate) else [("", value)]
        for end, number in ends:
            yield column + end, round(float(number), 6) if isinstance(number, float) else number


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
