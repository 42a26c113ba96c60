"""Make all the rows of a source into problems, and say which columns and values were used and which were not."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.problems.cells import is_filled
from zerorl.problems.columns import Layout, NoGoldError, check_chosen, find_columns, find_layout, flat_row, no_column
from zerorl.problems.damage import Damage, DamagedRowError
from zerorl.problems.funnel import Problems, Stage
from zerorl.problems.image_cells import StoredImages, names_an_image, with_stored_images
from zerorl.problems.rows import MEDIA_NOTE, Reading, read_row, with_gold_from_chat
from zerorl.problems.wrappers import shared_instructions
from zerorl.records import SOURCE_COLUMNS, Problem, Row, json_value
from zerorl.spec.task import MAX_PROBLEMS, DataSpec
from zerorl.system.text import MAX_ROWS, check_count

MANY_ROWS = 100_000
"""In a larger source, exact copies of a row are counted as they stream past, and are never held."""
SAMPLED_ROWS = 1000


def to_problems(
    source: str,
    rows: Iterable[Row],
    data: DataSpec,
    needs_gold: bool = True,
    folder: Path = Path(),
    damage: Damage | None = None,
) -> Problems:
    """One problem for each row that is not empty. Those without a question or a gold are left for the filters.

    The paths of image files begin in `folder`. `damage` collects the rows that cannot be read.
    """
    damage = damage or Damage()
    rows = ((where, with_stored_images(where, row, data, folder)) for where, row in rows)
    head = list(islice(rows, MANY_ROWS + 1))
    reader = _Reader(data, data.drop_duplicates and len(head) > MANY_ROWS, _beside_answers(head[:SAMPLED_ROWS], data))
    for where, row in chain(_emptying(head), rows):
        try:
            reader.add(where, row)
        except DamagedRowError as error:
            damage.add(error)
        except RecursionError:
            damage.add(DamagedRowError(f"{where}: a value is nested too deeply to be read."))
        if len(reader.readings) > MAX_PROBLEMS or reader.copies > MAX_ROWS:
            check_count(source, len(reader.readings), MAX_PROBLEMS, "problems")
            check_count(source, reader.copies)
    damage.check(len(reader.readings) + reader.copies)
    if not (readings := reader.readings):
        raise ZerorlError(f"{source} has no rows. It needs a question and an answer in each.")
    names = list(dict.fromkeys(name for names in reader.layouts for name in names))
    check_chosen(source, names, data.columns)
    if needs_gold and not any(layout.has_gold for layout in reader.layouts.values()):
        raise NoGoldError(no_column(source, "answer", names))

    remarks = [*reader.describe(), *_letters_for_indices(readings), *(_unwrap(readings) if data.unwrap else ())]
    problems = tuple(reading.finished() for reading in readings)
    if any(reading.images for reading in readings):
        for reading in (reading for reading in readings if reading.problem.question and not reading.images):
            reading.notes.append(("no image, though other rows have one", ""))
    noted: dict[str, list[tuple[Problem, str]]] = {}
    for problem, reading in zip(problems, readings, strict=True):
        for name, details in reading.notes:
            noted.setdefault(name, []).append((problem, details[:300] or name))
    damaged = tuple((Problem(_place(error), "", ""), str(error)) for error in damage.errors)
    stages = tuple(stage for stage in (Stage("damaged", damaged), Stage("copy", (), reader.copies)) if stage.count)
    remarks += [f"left out: {error}" for error in damage.errors[:3]]
    return Problems(
        source, problems, stages, tuple(Stage(name, tuple(found)) for name, found in noted.items()), tuple(remarks)
    )


def _place(error: DamagedRowError) -> str:
    return found[1] if (found := re.search(r", ((?:line|row|record) \d+): ", str(error))) else ""


def _beside_answers(rows: Iterable[Row], data: DataSpec) -> set[str]:
    """Columns with an answer's name that some row fills along with a likelier one, and so hold something else."""
    beside: set[str] = set()
    answers = cache(lambda names: find_columns(names, data.columns)["answer"])
    for row in (flat_row(nested) for _, nested in rows):
        beside.update([name for name in answers(tuple(row)) if is_filled(row[name])][1:])
    return beside


class _Reader:
    def __init__(self, data: DataSpec, skips_copies: bool, not_answers: set[str]) -> None:
        self.data, self.skips_copies, self.not_answers = data, skips_copies, not_answers
        self.readings: list[Reading] = []
        self.copies = 0
        self.layouts: dict[tuple[str, ...], Layout] = {}
        self.compared: dict[tuple[str, ...], list[str]] = {}
        """For each set of columns, those in which a copy equals its original."""
        self.first: Layout | None = None
        self.seen: set[int] = set()
        self.ids: Counter[str] = Counter()
        self.used: dict[str, None] = {}

    def add(self, where: str, nested: dict[str, Any]) -> None:
        source_columns, given = nested.pop(SOURCE_COLUMNS, None), nested
        if "messages" in nested or "conversations" in nested or "0" in nested:
            nested = with_gold_from_chat(nested)
        row = flat_row(nested)
        if (layout := self.layouts.get(names := tuple(row))) is None and not _is_empty(row):
            if not (layout := find_layout(names, self.data.columns)).has_question:
                if not self.layouts:
                    check_chosen(where, names, {"question": self.data.columns.get("question", ())})
                raise DamagedRowError(no_column(where, "question", names))
            self.layouts[names] = layout
            self.compared[names] = [
                name for name in (*layout.columns, *layout.other_answers) if name != layout.roles.get("id")
            ]
        images = {name: cell for name, cell in nested.items() if isinstance(cell, StoredImages)}
        if layout and self.skips_copies:
            if (content := hash(repr([images, *(row[name] for name in self.compared[names])]))) in self.seen:
                self.copies += 1
                return
            if not _is_empty(row):
                self.seen.add(content)
        if not layout or _is_empty(row):
            return

        if layout.other_answers and not is_filled(row[layout.roles["answer"]]):
            filled = [name for name in layout.other_answers if name not in self.not_answers and is_filled(row[name])]
            layout = replace(layout, roles=layout.roles | {"answer": filled[0]}) if filled else layout
        reading = read_row(where, row, layout, str(len(self.readings) + self.copies), self.data.unwrap)
        problem = reading.problem
        self.first = self.first or layout
        if problem.question and names_an_image(nested):
            reading.notes.append((MEDIA_NOTE, ""))
        used = [name for name in layout.columns if name != layout.numbers or problem.numbers]
        self.used |= dict.fromkeys([*used, *images])
        # Rewards may read a question's parts, and a level that is not a number.
        taken = {
            name for role, name in layout.roles.items() if role != "level" or problem.level is not None or not row[name]
        }
        taken |= {*images, "numbers"} if problem.numbers else {*images}
        for cell in images.values() if problem.question else ():  # An image does not make up for a missing question.
            reading.add_images(where, cell)
        problem.extra.update({str(name): json_value(value) for name, value in nested.items() if str(name) not in taken})
        read = {str(name): value for name, value in given.items() if str(name) in taken and name not in images}
        problem.source_columns.update(json_value(source_columns or read))
        self.ids[problem.id] += 1
        if self.ids[problem.id] > 1:
            reading.problem = replace(problem, id=f"{problem.id}#{self.ids[problem.id]}")
        self.readings.append(reading)

    def describe(self) -> Iterator[str]:
        """Where the question and the answer came from, unless that is plain, and which columns were not used."""
        layout = self.first or Layout({})
        question = [name for name in (*layout.body, layout.roles.get("question"), *layout.options) if name]
        answer = layout.roles.get("answer") or layout.roles.get("solution")
        if [name.casefold() for name in (*question, answer or "")] != ["question", "answer"]:
            answered = f", and the answer from {answer!r:.40}" if answer else ""
            yield f"the question is read from {_quoted(question or [layout.numbers or ''], ' and ')}{answered}"
        names = dict.fromkeys(name for names in self.layouts for name in names)
        parents = {name.partition(".")[0] for name in names if "." in name}
        unused = [n for n in names if n not in parents and n not in self.used and n.partition(".")[0] not in self.used]
        if unused:
            yield f"not used, and kept in problem.extra: {_quoted(unused, ', ')}"


def _emptying(rows: list[Row]) -> Iterator[Row]:
    """Each row is let go of as soon as it has been read."""
    rows.reverse()
    while rows:
        yield rows.pop()


def _is_empty(row: Mapping[str, Any]) -> bool:
    return all(
        value is None or isinstance(value, dict) or (isinstance(value, str) and not value.strip())
        for value in row.values()
    )


def _quoted(names: Sequence[str], joint: str) -> str:
    return joint.join(repr(name[:40]) for name in names[:30]) + (f" and {len(names) - 30} more" * (len(names) > 30))


def _letters_for_indices(readings: Sequence[Reading]) -> Iterator[str]:
    """In MMLU's layout an answer is the place of the right option. It becomes that option's letter."""
    listed = [reading for reading in readings if 1 < len(reading.options) <= 26]
    if not listed or all(r.problem.answer in map(_unlabelled, r.options) for r in listed):
        return
    for first in (0, 1):
        if all(r.problem.answer in map(str, range(first, first + len(r.options))) for r in listed):
            for reading in listed:
                reading.problem = replace(reading.problem, answer=ascii_uppercase[int(reading.problem.answer) - first])
            yield f"each answer is taken for the place of an option, where {first} is A"
            return


def _unlabelled(option: str) -> str:
    return re.sub(r"^\(?[A-Za-z] ?[).:]\s*", "", option)


def _unwrap(readings: Sequence[Reading]) -> Iterator[str]:
    if any(reading.problem.subject == "countdown" for reading in readings):  # Our own puzzles all end in their rules.
        return
    opening, closing = shared_instructions([reading.problem.question for reading in readings])
    for reading in readings if opening or closing else ():
        question = reading.problem.question.removeprefix(opening).removesuffix(closing).strip()
        reading.problem = replace(reading.problem, question=question)
    for place, text in (("opens", opening), ("ends", closing)):
        if text:
            yield f"every question {place} with {text.strip()!r:.300}, which was taken off (data.unwrap=false keeps it)"
