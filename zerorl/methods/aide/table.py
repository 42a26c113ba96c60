"""Predict a column of a table. A script runs in the sandbox, and never sees the targets that it is scored on."""

import ast
import json
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from warnings import catch_warnings

import numpy as np
import pandas as pd

from zerorl.extend import RunSpec, ZerorlError, derive
from zerorl.extend.problems import read_rows
from zerorl.extend.system import run_python
from zerorl.methods.aide.tree import Node

FEWEST_ROWS, MOST_ROWS, MOST_COLUMNS = 20, 200_000, 200
MEMORY_MB, SCRATCH_MB, OUTPUT_CHARS = 4096, 64, 1000
PACKAGES: tuple[str, ...] = ("numpy", "pandas", "scipy", "sklearn")
PACKAGES += ("cloudpickle", "dateutil", "joblib", "narwhals", "pytz", "six", "threadpoolctl")  # what those import
SKLEARN_TABLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")
# Nothing rests on this being run as it is: a script that prints such a line of its own has only made its predictions.
HARNESS = r"""import json, numpy, traceback, warnings
numpy.random.seed(0); warnings.simplefilter("ignore")
script, names = {code!r}, dict(__name__="__main__")
try:
    exec(compile(script, "script", "exec"), names)
except Exception as error:
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename == "script":
            print(f"Error in line {{frame.lineno}}:", script.split("\n")[frame.lineno - 1].strip())
    raise
print("\npredictions:", json.dumps(numpy.ravel(eval("predictions", names)).tolist()))"""
# Without an outline, a small writer seldom gets a script to run.
OUTLINE = """```python
import numpy as np
import pandas as pd
train, X_test = pd.read_csv("/data/train.csv"), pd.read_csv("/data/test.csv")
X, y = train.drop(columns={target!r}), train[{target!r}]
# Import a model here, and fit it to X and y.
predictions = model.predict(X_test)
```"""


class TableJob:
    reply_format = "Give a plan of one sentence, and then the whole script in one ```python block."

    def __init__(self, spec: RunSpec) -> None:
        self.settings = settings = spec.aide
        if not find_spec("sklearn"):
            raise ZerorlError("AIDE's scripts need scikit-learn. Run pip install 'zerorl[aide]'.")
        if fault := self._execute("import pandas, sklearn.ensemble", {})[1]:
            raise ZerorlError(f"scikit-learn does not load in the sandbox: {fault}")
        rows = read_table(settings.table, settings.target, settings.metric).sample(frac=1, random_state=spec.data.seed)
        self.digest, self.fifth = f"{derive(rows.to_csv()):x}", len(rows) // 5
        self.held_out, self.train = rows[: 2 * self.fifth], rows[2 * self.fifth :]
        goal = "a number, with a low RMSE" if settings.metric == "rmse" else "a class, with a high accuracy"
        columns = ", ".join(f"{name!r}{' (text)' if _words(rows[name]) else ''}" for name in rows)
        self.description = (
            f"Predict the column {settings.target!r} of a table, which is {goal}. The columns are {columns}. "
            f"/data/train.csv has {len(self.train)} rows. /data/test.csv has other rows, without {settings.target!r}. "
            f"Write a short script with scikit-learn that takes under {settings.seconds} seconds, and ends when it has "
            f"set the variable predictions:\n{OUTLINE.format(target=settings.target)}"
        )

    def summary(self, node: Node) -> str:
        return node.plan

    def fingerprint(self, code: str) -> Hashable | None:
        """Equal for scripts that differ only in comments and layout, and None for one that is not Python."""
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), catch_warnings(action="ignore"):
            return ast.dump(ast.parse(code))
        return None

    def run(self, node: Node, run: Path) -> Node:
        features = self.held_out.drop(columns=self.settings.target)
        tables = {"train.csv": self.train, "test.csv": features}
        printed, error = self._execute(HARNESS.format(code=node.code), tables)
        if error:
            return replace(node, output=f"{printed}{error}"[-OUTPUT_CHARS:])
        printed, _, listed = printed.rpartition("\npredictions:")
        try:
            score, test = self._scores(json.loads(listed))
        except (ValueError, TypeError, OverflowError, RecursionError) as fault:
            return replace(node, output=f"{printed}The predictions cannot be scored: {fault}"[-OUTPUT_CHARS:])
        return replace(node, output=printed[-OUTPUT_CHARS:], score=score, test=test)

    def _scores(self, predictions: list[object]) -> tuple[float, float]:
        """On the first half of the held-out rows, which is for validation, and on the second, which is the test."""
        truth = self.held_out[self.settings.target]
        if not isinstance(predictions, list) or len(predictions) != len(truth):
            raise ValueError(f"there must be one for each of the {len(truth)} rows of /data/test.csv.")
        if self.settings.metric == "accuracy":
            by_row = np.array([_label(a) == _label(b) for a, b in zip(predictions, truth, strict=True)])
        elif not np.isfinite(by_row := (np.array(predictions, float) - truth.to_numpy(float)) ** 2).all():
            raise ValueError("each must be a finite number.")
        halves = by_row.reshape(2, self.fifth).mean(1) ** (0.5 if self.settings.metric == "rmse" else 1)
        return float(halves[0]), float(halves[1])

    def _execute(self, code: str, tables: dict[str, pd.DataFrame]) -> tuple[str, str]:
        room = 100_000 + 100 * len(tables.get("test.csv", ()))
        with TemporaryDirectory() as data:
            for name, table in tables.items():
                table.to_csv(Path(data, name), index=False)
            shown = {Path(data): "/data"}
            try:
                return run_python(code, self.settings.seconds, MEMORY_MB, room, PACKAGES, shown, SCRATCH_MB)
            except OSError as error:
                raise ZerorlError(f"AIDE runs scripts under bubblewrap, on Linux, and {error}.") from error


def read_table(source: str, target: str, metric: str) -> pd.DataFrame:
    """Every cell as the text that was written. A script gets them as CSV, and makes of them what it will."""
    if source in [f"sklearn:{name}" for name in SKLEARN_TABLES]:
        from sklearn import datasets

        table = getattr(datasets, f"load_{source.partition(':')[2]}")(as_frame=True).frame
    elif (path := Path(source).expanduser()).is_file():
        rows = read_rows(path, lambda names: len(names) > 1 and target in map(str.strip, names))
        table = pd.DataFrame([row for _, row in islice(rows, MOST_ROWS + 1)], dtype=object)
    else:
        raise ZerorlError(f"{source} is neither a file nor sklearn:NAME, with NAME in {', '.join(SKLEARN_TABLES)}.")
    table = table.fillna("").map(lambda cell: str(cell).strip())
    if not (FEWEST_ROWS <= len(table) <= MOST_ROWS and 2 <= table.shape[1] <= MOST_COLUMNS):
        raise ZerorlError(f"{source} must have {FEWEST_ROWS} to {MOST_ROWS:,} rows, and 2 to {MOST_COLUMNS} columns.")
    if target not in table:
        raise ZerorlError(f"{source} has no column '{target}'. Set aide.target to one of {', '.join(table)}.")
    if empty := (table[target] == "").sum():
        raise ZerorlError(f"{empty:,} rows of {source} have no {target}. Fill them in, or take them out.")
    for name, cells in table.items():
        if _words(cells) and not _words(cells.str.replace(r"(?<=\d),(?=\d)", "", regex=True)):
            raise ZerorlError(f"The numbers under '{name}' in {source} have commas. Save them as in 1234.5.")
    if table.iloc[:, 0].str.fullmatch("(?i)(grand )?(totals?|sum):?").tolist() == [False] * (len(table) - 1) + [True]:
        raise ZerorlError(f"The last row of {source} holds totals, which would count as an example. Take it out.")
    if metric == "rmse" and (words := _words(table[target])):
        raise ZerorlError(f"'{words[0]}' under '{target}' is not a number. For classes, set aide.metric=accuracy.")
    if metric == "accuracy" and table[target].nunique() > len(table) / 4:
        raise ZerorlError(f"The column '{target}' has too many values to be classes. Set aide.metric=rmse.")
    return table


def _words(cells: pd.Series) -> list[str]:
    """The cells that are neither empty nor numbers."""
    return list(cells[(cells != "") & ~np.isfinite(pd.to_numeric(cells, errors="coerce"))])


def _label(value: object) -> object:
    """pandas reads 1.0 and 01 as 1, and TRUE as True, so a script cannot give a class back as it was written."""
    return float(text) if re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+", text := str(value)) else text.casefold()
