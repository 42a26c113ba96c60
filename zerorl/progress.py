"""Progress bars and messages. They go to standard error, which is what a batch run forwards to the terminal."""

import sys
from typing import Any

from tqdm import tqdm


def bar(description: str, total: int, initial: int = 0, leave: bool = False) -> Any:
    layout = "{desc} {n_fmt}/{total_fmt} |{bar:12}| {elapsed}<{remaining}{postfix}"
    return tqdm(desc=description, total=total, initial=initial, leave=leave, bar_format=layout, file=sys.stderr)


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
