"""Progress bars and messages."""

import sys
from typing import Any, TextIO

from tqdm import tqdm


def bar(description: str, total: int, initial: int = 0, leave: bool = False) -> Any:
    layout = "{desc} {n_fmt}/{total_fmt} |{bar:12}| {elapsed}<{remaining}{postfix}"
    return tqdm(desc=description, total=total, initial=initial, leave=leave, bar_format=layout, file=_stream())


def say(message: str) -> None:
    tqdm.write(message, file=_stream())


def in_live_notebook() -> bool:
    """Whether a person is at a notebook. Papermill and nbconvert tell the kernel that nobody can answer `input`."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return bool(getattr(getattr(shell, "kernel", None), "_allow_stdin", False))


def _stream() -> TextIO:
    """A batch run forwards standard error to the terminal, but Jupyter paints it red."""
    return sys.stdout if in_live_notebook() else sys.stderr
