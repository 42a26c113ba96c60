"""What papermill does differently for a notebook that calls `accept_settings`. It imports this as an engine plug-in.

Papermill warns of any name that the parameters cell does not assign, and a dotted name cannot be assigned. Such a
notebook checks those names itself. Its executed copy also gets a copy of each report that it links to.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

from papermill.engines import NBClientEngine, papermill_engines

from zerorl.system.report_links import is_our_page, relink

SIGN = "accept_settings("


class ReportKeepingEngine(NBClientEngine):
    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, **options: Any) -> Any:
        try:
            return super().execute_managed_notebook(nb_man, kernel_name, **options)
        finally:
            out = str(nb_man.nb.metadata.papermill.get("output_path"))
            if out.endswith(".ipynb") and "://" not in out and any(SIGN in cell.source for cell in nb_man.nb.cells):
                relink(nb_man.nb, cache(partial(_copy_beside, Path(out), count(1))))


def _copy_beside(notebook: Path, numbers: Iterator[int], report: Path) -> Path:
    """`out.ipynb` gets `out.report.html`, `out.report-2.html` and so on, which no other execution changes.

    Jupyter serves no file from outside its root, and the report in a study's folder changes as the study grows.
    """
    from papermill.iorw import papermill_io  # Under `--cwd`, only this knows where the notebook's path begins.

    page = report.read_text(encoding="utf-8", errors="replace") if report.is_file() else ""
    while is_our_page(page):
        target = notebook.with_suffix(f".report-{n}.html" if (n := next(numbers)) > 1 else ".report.html")
        try:
            is_free = is_our_page(papermill_io.read(str(target), [".html"]))
        except (FileNotFoundError, IsADirectoryError, UnicodeError) as error:
            is_free = isinstance(error, FileNotFoundError)
        if is_free:
            papermill_io.write(page, str(target), [".html"])
            return Path(target.name)
    return report


class OwnParameters(logging.Filter):
    is_ours = False

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if message.startswith("Input Notebook:"):
            self.is_ours = False
            with suppress(OSError, ValueError):
                self.is_ours = SIGN.encode() in Path(message.partition(":")[2].strip()).read_bytes()
        return not (self.is_ours and message.startswith("Passed unknown parameter"))


logging.getLogger("papermill").addFilter(OwnParameters())
papermill_engines.register(None, ReportKeepingEngine)
