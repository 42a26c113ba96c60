"""The problems that a saved model and its ancestors trained on, as digests of their questions."""

import re
from collections.abc import Iterable
from pathlib import Path

from zerorl import migrations
from zerorl.system.digests import text_digest
from zerorl.system.files import read_json, read_lines, write_json

RECORD = "trained_on.json"


def question_key(question: str) -> str:
    """Spacing, case and the dollar signs around maths do not make another question."""
    return text_digest(re.sub(r"[\s$]+", "", question.casefold()))[:16]


def trained_on(model: str, descendants: tuple[Path, ...] = ()) -> set[str]:
    folder = Path(model).expanduser()
    if (folder / RECORD).is_file():
        return set(read_json(folder / RECORD, "questions")["questions"])
    if not folder.is_dir() or (folder := folder.resolve()) in descendants:
        return set()
    files, parent = migrations.training_history(folder)
    return questions_in(files) | (trained_on(parent, (*descendants, folder)) if parent else set())


def questions_in(episode_files: Iterable[Path]) -> set[str]:
    questions = {row["problem"]["question"] for file in episode_files for row in read_lines(file, "turns")}
    return set(map(question_key, questions))


def save_trained_on(model: Path, questions: set[str]) -> None:
    write_json(model / RECORD, {"questions": sorted(questions)})
