"""Make one row of a table into a `Problem`: a whole question, a plain gold answer, and a level."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.grading.gold import gold_in, identity, is_worked
from zerorl.grading.question import Question
from zerorl.problems import countdown
from zerorl.problems.cells import cell_text, structured
from zerorl.problems.columns import Layout, has_problems
from zerorl.problems.conversations import Message, as_context, is_conversation, read_message
from zerorl.problems.wrappers import without_known_prompt
from zerorl.records import ChatQuestion, Numeral, Problem
from zerorl.spec.task import MAX_QUESTION
from zerorl.system.images import with_images

MEDIA_NOTE = "an image or other media, which was left out"
_LABELLED = re.compile(r"\(?[A-Za-z] ?[).:]")


@dataclass
class Reading:
    """A row's problem, with what is needed to finish it once the other rows are known."""

    problem: Problem
    """Its question is only what is asked last."""
    earlier: Sequence[Message] = ()
    """The messages that come before that in a conversation."""
    options: list[str] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)
    """What was unusual about the row: the name of a note in the funnel, and the details."""
    images: Sequence[str] = ()

    def add_images(self, where: str, references: Sequence[str]) -> None:
        self.images, self.notes = references, [note for note in self.notes if note[0] != MEDIA_NOTE]
        try:
            self.finished()
        except ZerorlError as error:
            raise ZerorlError(f"{where}: {error}.") from None

    def finished(self) -> Problem:
        """The problem with its earlier messages and its images in its question."""
        if not self.earlier and not self.images:
            return self.problem
        context, last = as_context(self.earlier), self.problem.question
        question = with_images(context + last, self.images)
        if self.earlier and "<image" not in context:
            question = ChatQuestion(question)
            question.messages = [{"role": message.role, "content": message.text} for message in self.earlier]
            question.messages.append({"role": "user", "content": with_images(last, self.images)})
        return replace(self.problem, question=question)


def with_gold_from_chat(row: dict[str, Any]) -> dict[str, Any]:
    """A row that is only a conversation has its gold in its last message, as in Open-Reasoner-Zero's sets."""
    if is_conversation(list(row.values())) and all(str(name).isdecimal() for name in row):
        row = {"messages": list(row.values())}  # This is how the hub presents those files.
    chat = structured(row.get("messages", row.get("conversations")))
    if not is_conversation(chat) or (last := read_message(chat[-1])).role != "assistant" or has_problems(list(row), {}):
        return row
    return row | ({"ground_truth": gold} if (gold := chat[-1].get("ground_truth")) else {"solution": last.text})


def read_row(where: str, row: Mapping[str, Any], layout: Layout, name: str = "", unwrap: bool = True) -> Reading:
    """`name` is the id of a row that has none. With `unwrap`, a known prompt is taken off the question."""
    notes: list[tuple[str, str]] = []
    cells = {role: row[column] for role, column in layout.roles.items()}
    if isinstance(cells.get("question"), str):  # The filters will drop so long a question. It is not worth parsing.
        cells["question"] = cells["question"].strip(" \r\n")[: 10 * MAX_QUESTION]
    earlier, cells["question"] = _conversation(structured(cells.get("question")), notes)
    cells["answer"], numbers = _gold(structured(cells.get("answer")), notes)
    text = {role: cell_text(cell, f"{where}: the {role}") for role, cell in cells.items()}
    answer, solution = _answer_and_solution(text["answer"], text.get("solution", ""))

    question = without_known_prompt(text["question"]) if unwrap else text["question"]
    if question != text["question"]:
        notes.append(("another tool's prompt around the question, which was taken off", text["question"]))
    for column in reversed(layout.body):
        if (is_table := "table" in column.lower()) and not question:
            continue  # A table does not make up for a missing question.
        runs_on = column == layout.body[-1] and not is_table
        earlier, question = _after_body(row[column], earlier, question, f"{where}: the {column}", notes, runs_on)
    options = _options(row, layout, f"{where}: an option")
    if options and not _lists_options(question, options):
        question = "\n".join([question, *_lettered(options)])

    if layout.numbers and (
        "countdown" in (text.get("subject"), row.get("data_source")) or "question" not in layout.roles
    ):
        numbers = numbers or row[layout.numbers]
    puzzle = _whole_numbers(numbers) if answer.isdecimal() else None
    question = question or (countdown.question(puzzle, int(answer)) if puzzle else "")
    level = _level(text.get("level", ""), notes)
    problem = Problem(
        text.get("id") or name, question, answer, solution or None, level, text.get("subject") or None, puzzle
    )
    earlier = [message._replace(text=cell_text(message.text, f"{where}: a message")) for message in earlier]
    return Reading(problem, [message for message in earlier if message.text], options, notes)


def _conversation(cell: Any, notes: list[tuple[str, str]]) -> tuple[list[Message], Any]:
    """The messages before the last one of the user, and that one. Any other cell is all question."""
    if not (isinstance(cell, list | tuple) and cell and all(isinstance(message, dict) for message in cell)):
        return [], cell
    messages = list(map(read_message, cell))
    if any(message.has_media for message in messages):
        notes.append((MEDIA_NOTE, ""))
    if (last := max((i for i, message in enumerate(messages) if message.role == "user"), default=None)) is None:
        return [], ""
    if reply := "".join(message.text for message in messages[last + 1 :]):
        notes.append(("a reply after the last user message, which is not part of the question", reply))
    return messages[:last], messages[last].text


def _after_body(
    cell: Any, context: list[Message], question: str, what: str, notes: list[tuple[str, str]], runs_on: bool
) -> tuple[list[Message], str]:
    """The question with `cell` before it: on a line of its own or, if it is a sentence that `runs_on`, in the same."""
    earlier, last = _conversation(structured(cell), notes)
    if not (body := cell_text(last, what)) or body in question:
        return context, question
    if question in body:
        return earlier + context, body
    return earlier + context, body + (" " if runs_on and body[-1] in ".,;:?!" else "\n") + question


def _gold(cell: Any, notes: list[tuple[str, str]]) -> tuple[Any, Any]:
    """The answer inside a list or an object, and the numbers if it describes a Countdown puzzle as TinyZero does."""
    if isinstance(cell, dict):
        inner = next((cell[key] for key in ("value", "answer", "ground_truth", "target") if key in cell), cell)
        return inner, cell.get("numbers", cell.get("nums"))
    if isinstance(cell, list | tuple) and len(cell) > 1:
        if all(map(_is_numeric, cell)):
            return _in_brackets(cell), None
        if len({identity(_in_brackets(part)) for part in cell}) == 1:
            return cell[0], None
        notes.append(("a list of answers, all of which a response must give", ""))
    return cell, None


def _is_numeric(cell: Any) -> bool:
    """Whether it is a number or a list of them. A list of texts is several answers, as in Skywork's sets."""
    return all(map(_is_numeric, cell)) if isinstance(cell, list | tuple) else isinstance(cell, Numeral | int | float)


def _in_brackets(cell: Any) -> str:
    return f"[{', '.join(map(_in_brackets, cell))}]" if isinstance(cell, list | tuple) else cell_text(cell, "An answer")


def _answer_and_solution(answer: str, solution: str) -> tuple[str, str]:
    """Some sets keep the working in the answer column, and some keep the bare answer in the solution column."""
    if is_worked(answer) or re.search(r"\nA: |(?i:answer is)", answer):
        return gold_in(answer), solution or answer
    if answer or not solution:
        return answer, solution
    is_bare = not is_worked(solution) and "=" not in solution and not re.search(r"(?<![\\\w])[^\W\d]{2,} ", solution)
    return solution if is_bare else gold_in(solution), solution


def _options(row: Mapping[str, Any], layout: Layout, what: str) -> list[str]:
    cells = [row[column] for column in layout.options]
    listed = structured(cells[0]) if len(cells) == 1 else cells
    if isinstance(listed, dict):
        listed = [f"{label}) {cell_text(option, what)}" for label, option in listed.items() if option is not None]
    return list(filter(None, (cell_text(cell, what) for cell in (listed if isinstance(listed, list) else [listed]))))


def _lists_options(question: str, options: list[str]) -> bool:
    """Options such as 2, 3 and 4 may all occur in a question that does not offer them."""
    return all(option in question for option in options) and (len(options) < 2 or bool(Question(question).options))


def _lettered(options: list[str]) -> list[str]:
    if len(options) not in range(2, 27) or all(map(_LABELLED.match, options)):
        return options
    return [f"{letter}) {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]


def _whole_numbers(cell: Any) -> tuple[int, ...] | None:
    if isinstance(cell, str) and re.fullmatch(r"\[[\d, ]+\]", cell):
        cell = re.findall(r"\d+", cell)
    cell = structured(cell)
    is_puzzle = isinstance(cell, list | tuple) and cell and all(re.fullmatch(r"\d{1,9}", str(n)) for n in cell)
    return tuple(map(int, cell)) if is_puzzle else None


def _level(text: str, notes: list[tuple[str, str]]) -> float | None:
    match = re.fullmatch(r"(?:level|lvl|l)?\s*(\d{1,9}(?:[.,]\d+)?(?:e[-+]?\d\d?)?)", text.lower())
    if match and (level := float(match[1].replace(",", "."))) < 1000:
        return int(level) if level.is_integer() else level
    if text:
        notes.append(("a level that is not a number, so that it has no level", f"level {text!r:.40}"))
    return None
