"""Progress bars for a person who is watching, and plain lines for a log file."""

import os
import sys
from typing import Any, TextIO

from tqdm import tqdm

TERMINAL = "ZERORL_TERMINAL"
"""Set for a batch run's kernel when its output is forwarded to a terminal."""


def bar(description: str, total: int, initial: int = 0, leave: bool = False) -> Any:
    """A tqdm bar, which shows nothing when the output goes to a file."""
    layout = "{desc} {n_fmt}/{total_fmt} |{bar:12}| {elapsed}<{remaining}{postfix}"
    line = 0 if in_live_notebook() else None  # Jupyter cannot move the cursor up, so bars take turns on one line.
    watched = in_live_notebook() or sys.stderr.isatty() or TERMINAL in os.environ
    options = {"initial": initial, "bar_format": layout, "position": line, "disable": not watched}
    return tqdm(None, description, total, leave, _stream(), **options)


def show_step(progress: Any, stage: str, step: int, news: str) -> None:
    """Move a bar on to `step` or, where it is not shown, write one line."""
    if progress.disable:
        say(f"{stage} {step}/{progress.total}: {news}")
    else:
        progress.set_postfix_str(news, refresh=False)
        progress.update(step - progress.n)


def say(message: str) -> None:
    tqdm.write(message, file=_stream())


def in_live_notebook() -> bool:
    """Whether a person is at a notebook. Papermill and nbconvert tell the kernel that nobody can answer `input`."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return bool(getattr(getattr(shell, "kernel", None), "_allow_stdin", False))


def _stream() -> TextIO:
    """A batch run forwards standard error to the terminal, but Jupyter paints it red."""
    return sys.stdout if in_live_notebook() else sys.stderr
