"""AgentBench's DB tasks: answer a question about one table, or change that table, in SQL."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import ZerorlError
from zerorl.methods.benchmarks.envs.agentbench import data_folder, final_answer, is_task, read_json_lines, shortened
from zerorl.methods.benchmarks.envs.agentbench.mariadb import MariaDB, SqlError, quoted

FILES = {"train": "dev.jsonl", "test": "standard.jsonl"}
WRITES = ("INSERT", "UPDATE", "DELETE")
TOLERANCE = 0.01
_AS_ZERO = ("", "none", "null", "undefined", "nan", "inf", "-inf", "infinity", "-infinity")


class Database:
    """A task is `KIND/SPLIT/NUMBER`. The number is its place in the file, from 0, as AgentBench counts."""

    instructions = (
        "You work on a MySQL database. An action is one SQL statement, in which a name with spaces needs `backticks`. "
        'End with the action answer ["VALUE", ...] or, if you were asked for a change, with answer done.'
    )
    case_sensitive = True

    def __init__(self, folder: str) -> None:
        self.folder, self.server = data_folder(folder, "dbbench"), MariaDB()
        self.entries = {split: read_json_lines(self.folder / name) for split, name in FILES.items()}

    def tasks(self, split: str) -> list[str]:
        names = []
        for number, entry in enumerate(self.entries.get(split, ())):
            if not is_task(entry, "table", "type", "label"):
                raise ZerorlError(f"In {self.folder / FILES[split]}, entry {number} is not one of AgentBench's tasks.")
            names.append(f"{entry['type'][0].lower() if entry['type'][0] in WRITES else 'select'}/{split}/{number}")
        return names

    def reset(self, task: str) -> Observation:
        kind, split, number = task.split("/")
        self.entry, self.is_write = self.entries[split][int(number)], kind != "select"
        self.rows: list[tuple[Any, ...]] | None = None
        table = self.entry["table"]
        self.name, self.columns = table["table_name"], [column["name"] for column in table["table_info"]["columns"]]
        self.server.load(self.name, self.columns, table["table_info"]["rows"])
        return Observation(f"{self.entry['description']}\n{self.entry.get('add_description', '')}".strip())

    def step(self, action: str) -> Observation:
        if (answer := final_answer(action)) is not None:
            won = self._has_published_hash() if self.is_write else same_answer(answer, self.entry["label"])
            return Observation("", won=won, lost=not won)
        try:
            self.rows = self.server.execute(action)
        except SqlError as error:
            self.rows = []
            return Observation(shortened(f"Error: {error}"), accepted=False)
        return Observation(shortened(str(self.rows)), accepted=True)

    def expert(self) -> tuple[str, str]:
        """It runs the published query as it stands, and answers with what comes back. It never reads the label."""
        if self.rows is None:
            return "one statement does it", self.entry["label"][0] if self.is_write else self.entry["sql"]["query"]
        values = json.dumps([str(value) for row in self.rows for value in row], ensure_ascii=False)
        return "that is all", f"answer {'done' if self.is_write else values}"

    def close(self) -> None:
        self.server.close()

    def _has_published_hash(self) -> bool:
        """AgentBench's digest of a table: of the first five digits of each row's digest, in sorted order."""
        row_digest = f"LEFT(MD5(CONCAT_WS(',', {', '.join(map(quoted, self.columns))})), 5)"
        try:
            rows = self.server.execute(
                f"SELECT MD5(GROUP_CONCAT({row_digest} ORDER BY {row_digest})) FROM {quoted(self.name)}"
            )
        except SqlError:  # The agent has locked itself out, or made the table too large to read in time.
            return False
        return re.findall("[0-9a-f]{32}", self.entry["answer_md5"]) == [rows[0][0]]


def same_answer(answer: str, label: list[Any]) -> bool:
    """AgentBench's rule: numbers must pair off to within `TOLERANCE`, and anything else must be the same set."""
    given, gold = list(map(_normalised, _values(answer))), list(map(_normalised, label))
    try:
        ours, theirs = sorted(map(float, given)), sorted(map(float, gold))
    except ValueError:
        return set(given) == set(gold)
    return len(ours) == len(theirs) and all(abs(a - b) <= TOLERANCE for a, b in zip(ours, theirs, strict=True))


def _values(answer: str) -> list[Any]:
    """AgentBench passes the answer to `eval`. Here it is only read as a literal."""
    if not (answer.startswith("[") and answer.endswith("]")):
        return [answer]
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return [item[0] if isinstance(item, tuple) and len(item) == 1 else item for item in ast.literal_eval(answer)]
    return re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", answer[1:-1])


def _normalised(value: Any) -> str:
    text = str(value).strip().strip("'\"").strip()
    text = text[:-1].strip() if text.endswith("%") else text.replace(",", "")
    return "0" if text.lower() in _AS_ZERO else text
