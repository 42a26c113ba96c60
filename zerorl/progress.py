"""Progress bars and messages."""

import sys
from typing import Any, TextIO

from tqdm import tqdm


def bar(description: str, total: int, initial: int = 0, leave: bool = False) -> Any:
    layout = "{desc} {n_fmt}/{total_fmt} |{bar:12}| {elapsed}<{remaining}{postfix}"
    line = 0 if in_live_notebook() else None  # Jupyter cannot move the cursor up, so bars take turns on one line
    return tqdm(None, description, total, leave, _stream(), initial=initial, bar_format=layout, position=line)


def say(message: str) -> None:
    tqdm.write(message, file=_stream())


def in_live_notebook() -> bool:
    """Whether a person is at a notebook. Papermill and nbconvert tell the kernel that nobody can answer `input`."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return bool(getattr(getattr(shell, "kernel", None), "_allow_stdin", False))


def _stream() -> TextIO:
    """A batch run forwards standard error to the terminal, but Jupyter paints it red."""
    return sys.stdout if in_live_notebook() else sys.stderr
