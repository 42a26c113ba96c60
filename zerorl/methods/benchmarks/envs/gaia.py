"""GAIA (Mialon et al., 2023): questions that take tools to answer, read from the user's copy of the data set."""

import re
import string
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from zerorl.envs import Observation
from zerorl.extend import ZerorlError, brief
from zerorl.extend.problems import read_rows
from zerorl.extend.system import REQUIREMENTS, read_text, run_python

COLUMNS = ("task_id", "Question", "Level", "Final answer", "file_name")
PAGE_CHARS = 3000
MAX_TEXT_BYTES = 2**26
SECONDS, MEMORY_MB = 20, 2048
DOCUMENTS = (".pdf", ".docx", ".pptx", ".xlsx")
IMAGES = (".png", ".jpg", ".jpeg")
# The last four are what the others import.
PACKAGES = ("numpy", "pandas", "sympy", "openpyxl", "PIL", "mpmath", "dateutil", "six", "et_xmlfile")


class Gaia:
    """A task is `levelN/ID`. Only `validation` has public answers, and there is no split to train on."""

    case_sensitive = True

    def __init__(self, folder: str, search: Callable[[str], object] | None = None, sees_images: bool = False) -> None:
        self.folder, self.search, self.sees_images = Path(folder).expanduser() / "2023/validation", search, sees_images
        self.rows = self._read_rows()
        if not find_spec("markitdown"):
            raise ZerorlError("GAIA's attachments need MarkItDown. Run pip install 'zerorl[gaia]'.")
        try:
            if error := run_python("", SECONDS, MEMORY_MB, PAGE_CHARS, (), {})[1]:
                raise OSError(error)
        except OSError as error:
            raise ZerorlError(f"The sandbox for Python does not start: {brief(error)}. {REQUIREMENTS}") from error
        self.instructions = (
            f"Answer the question. Actions: {'search WORDS, ' * bool(search)}read PAGE for the attached file, "
            "python CODE, and answer VALUE. The value is a number without units, as few words as will do, or a list "
            "of those with commas between."
        )

    def tasks(self, split: str) -> list[str]:
        return list(self.rows) if split == "validation" else []

    def reset(self, task: str) -> Observation:
        self.row = self.rows[task]
        self.file = self.folder / self.row["file_name"] if self.row["file_name"] else None
        return Observation(self.row["Question"] + (f"\nAttached: /files/{self.file.name}" if self.file else ""))

    def step(self, action: str) -> Observation:
        verb, argument, *_ = [*action.split(maxsplit=1), ""]
        if (verb := verb.lower().rstrip(":")) == "answer":
            won = is_right(argument, self.row["Final answer"])
            return Observation("", won=won, lost=not won)
        if verb == "read" and self.file and re.fullmatch("|[1-9][0-9]{0,5}", argument):
            return self._read(self.file, int(argument or 1))
        if verb == "python":
            files = {self.file.resolve(): f"/files/{self.file.name}"} if self.file else {}
            said = "\n".join(run_python(argument, SECONDS, MEMORY_MB, PAGE_CHARS, PACKAGES, files))
        elif verb == "search" and self.search:
            said = str(self.search(argument))
        else:
            return Observation("There is no such action.", accepted=False)
        return Observation(said.strip()[:PAGE_CHARS] + "\n[The rest is cut.]" * (len(said.strip()) > PAGE_CHARS))

    def _read(self, file: Path, page: int) -> Observation:
        if file.suffix.lower() in IMAGES:
            return Observation("", images=[file]) if self.sees_images else Observation("You cannot see images.")
        try:
            text = _converted(file) if file.suffix.lower() in DOCUMENTS else read_text(file, MAX_TEXT_BYTES)
        except ZerorlError:
            return Observation("The file cannot be read as text. Python can open it.")
        pages = max(1, -(-len(text) // PAGE_CHARS))
        return Observation(f"Page {page} of {pages}:\n{text[(page - 1) * PAGE_CHARS :][:PAGE_CHARS]}")

    def _read_rows(self) -> dict[str, dict[str, str]]:
        files = [self.folder / f"metadata.{ending}" for ending in ("parquet", "jsonl")]
        if not (file := next(filter(Path.is_file, files), None)):
            raise ZerorlError(
                f"{files[0]} is not there. Accept GAIA's terms on Hugging Face, run hf download gaia-benchmark/GAIA "
                "--repo-type dataset --local-dir FOLDER, and set gaia.folder to that folder."
            )
        rows = {}
        for where, found in read_rows(file, lambda _: True):
            row = {column: "" if found.get(column) is None else str(found[column]) for column in COLUMNS}
            if missing := [column for column in COLUMNS[:-1] if not row[column]]:
                raise ZerorlError(f"{where}: there is no '{missing[0]}'.")
            if (name := row["file_name"]) and (Path(name).name != name or not (self.folder / name).is_file()):
                raise ZerorlError(f"{where}: the attachment {name} is not in {self.folder}.")
            if (task := f"level{row['Level']}/{row['task_id']}") in rows:
                raise ZerorlError(f"{where}: the task_id {row['task_id']} was used before.")
            rows[task] = row
        return rows


def is_right(answer: str, gold: str) -> bool:
    """GAIA's quasi-exact match. The gold answer decides whether a number, a list or a text is wanted."""
    if _number(gold) is None and re.search("[,;]", gold):
        ours, theirs = re.split("[,;]", answer), re.split("[,;]", gold)
        return len(ours) == len(theirs) and all(_is_same(a, b, ignored="") for a, b in zip(ours, theirs, strict=True))
    return _is_same(answer, gold, ignored=string.punctuation)


def _is_same(answer: str, gold: str, ignored: str) -> bool:
    if (number := _number(gold)) is not None:
        return _number(re.sub("[$%,]", "", answer)) == number
    return (
        len({"".join(text.lower().split()).translate(str.maketrans("", "", ignored)) for text in (answer, gold)}) == 1
    )


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _converted(file: Path) -> str:
    from markitdown import MarkItDown, MarkItDownException

    try:
        return MarkItDown().convert_local(file).markdown
    except MarkItDownException as error:
        raise ZerorlError(brief(error)) from error
