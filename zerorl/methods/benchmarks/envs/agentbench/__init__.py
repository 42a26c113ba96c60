"""AgentBench's DB and OS tasks (Liu et al., 2024), read from the user's checkout of THUDM/AgentBench."""

import re
from pathlib import Path
from typing import Any

from zerorl.extend import ZerorlError
from zerorl.extend.system import parse_json, read_text

OUTPUT_CHARS = 800
"""AgentBench shows the agent this much of an output."""


def data_folder(checkout: str, name: str) -> Path:
    if not (folder := Path(checkout).expanduser() / "data" / name).is_dir():
        raise ZerorlError(f"{folder} is not there. Set agentbench.folder to a checkout of THUDM/AgentBench.")
    return folder


def read_json_lines(file: Path) -> list[Any]:
    lines = enumerate(read_text(file).split("\n"), 1)
    return [parse_json(line, f"{file}, line {number}") for number, line in lines if line.strip()]


def is_task(entry: Any, *keys: str) -> bool:
    return isinstance(entry, dict) and all(entry.get(key) for key in ("description", *keys))


def final_answer(action: str) -> str | None:
    """What follows the word `answer`, or None if the action is a command."""
    found = re.fullmatch(r"answer(?:[:\s]\s*(.*))?", action, re.DOTALL | re.IGNORECASE)
    return (found[1] or "") if found else None


def shortened(output: str) -> str:
    return output if len(output) <= OUTPUT_CHARS else f"{output[:OUTPUT_CHARS]}\n[The rest is cut.]"
