"""A run folder as tables and pictures, for a notebook."""

import os
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from zerorl.analysis.summary import Summary
from zerorl.errors import ZerorlError
from zerorl.spec.saved_models import is_run
from zerorl.store.episodes import episode_row, to_episode
from zerorl.store.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Run:
    """A view of a run folder. Each property reads the folder anew, so it follows a run that is under way."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = RunFolder(path)
        self.path = self._folder.path
        self.spec = self._folder.spec()

    @property
    def status(self) -> str:
        """running, interrupted, failed or finished. A run that was killed still says running."""
        return self._folder.info()["status"]

    @property
    def metrics(self) -> "pd.DataFrame":
        """One row for each step. Step 0 is the untrained model."""
        import pandas as pd

        return pd.DataFrame(self._folder.metrics())

    @property
    def episodes(self) -> "pd.DataFrame":
        """One row for each response, from training and from evaluation."""
        import pandas as pd

        return pd.DataFrame(
            {key: row[key] for key in ("step", "set", "mode")} | episode_row(to_episode(row))
            for row in self._folder.episode_rows()
        )

    def figure(self, name: str | None = None) -> "Figure":
        """A figure of the report by its heading, such as "Entropy". Default: the first."""
        from zerorl.report.exhibits import figure_named
        from zerorl.report.run_page import every_chart

        return figure_named(every_chart(self._folder), name)

    def __repr__(self) -> str:
        return f"{self.path} ({self.status}): {Summary(self._folder).headline()}"

    def _repr_html_(self) -> str:
        from zerorl.report.run_page import render_card

        return render_card(self._folder) if self._folder.metrics() else f"<pre>{escape(repr(self))}</pre>"


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open a run folder, finished or not. This needs neither torch nor the model."""
    return Run(path)


RunLike = Run | str | os.PathLike[str]


def path_of(run: RunLike) -> Path:
    if not isinstance(run, Run | str | os.PathLike):
        raise ZerorlError(f"Give a run or its folder, not a {type(run).__name__}.")
    return run.path if isinstance(run, Run) else Path(run)


def start_of_branch(start: RunLike) -> str:
    reference = os.fspath(start.path if isinstance(start, Run) else start)
    if not is_run(reference):
        raise ZerorlError(f"{reference} is not a run folder or RUN@STEP. To start from another model, set model.")
    return reference
