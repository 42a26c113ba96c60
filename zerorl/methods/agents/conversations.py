"""ReAct conversations that were collected elsewhere, as in OpenManus-RL's and AgentInstruct's sets, as a cold start."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from zerorl.extend import Episode, Move, Problem, Row, RunSpec, Turn, Verdict, ZerorlError, derive
from zerorl.extend.problems import hub_rows, is_conversation, read_message, read_rows, structured
from zerorl.extend.running import Transcript
from zerorl.extend.system import check_count, say
from zerorl.methods.agents.players import expert_tag
from zerorl.methods.agents.prompt import game_prompt
from zerorl.methods.agents.replies import END, write

if TYPE_CHECKING:
    from zerorl import Experiment
    from zerorl.methods.agents.task import Games

COLUMNS = ("conversations", "messages")
MAX_CONVERSATIONS = 200_000
_LABELLED = re.compile(
    r"(?is)\s*(?:(?:thought|think)\s*:)?(?P<thought>.*?)(?:^|\n)[ \t]*(?:act(?:ion)?\s*:|(?=final answer\s*:))"
    r"(?P<action>.+)"
)
_TAGGED = re.compile(rf"(?s)\s*(?:<\w+>(?P<thought>.*?)</\w+>\s*)?<action>(?P<action>.+){END}\s*")


class Exchange(NamedTuple):
    observation: str
    reply: str
    has_loss: bool

    @property
    def react(self) -> tuple[str, str] | None:
        """The thought, which may be empty, and the action."""
        found = _TAGGED.fullmatch(self.reply) or _LABELLED.fullmatch(self.reply)
        if not found or not (action := found["action"].strip()):
            return None
        return (found["thought"] or "").strip(), action


def read_conversations(source: str) -> list[tuple[str, list[Exchange]]]:
    """Each conversation's id and its exchanges, from a file or from a hub id."""
    conversations = []
    for number, (where, row) in enumerate(_rows(source)):
        check_count(source, number + 1, MAX_CONVERSATIONS, "conversations")
        messages = structured(next((row[name] for name in COLUMNS if name in row), None))
        if not is_conversation(messages):
            raise ZerorlError(f"{where} has no list of messages under '{COLUMNS[0]}' or '{COLUMNS[1]}'.")
        conversations.append((str(row.get("id", number)), _exchanges(messages)))
    if not any(exchange.react for _, exchanges in conversations for exchange in exchanges):
        raise ZerorlError(f"No reply in {source} has an action, on a line that begins with 'Action:' or 'Act:'.")
    return conversations


def conversation_attempts(experiment: "Experiment", problems: Sequence[Problem], step: int) -> list[Episode]:
    """The traces `conversations`: as many as SFT has steps for, drawn with the run's seed."""
    spec, counts = experiment.spec, Counter[str]()
    task: Any = experiment.task
    conversations = read_conversations(spec.agent.conversations)
    Random(derive("conversations", spec.seed)).shuffle(conversations)
    found = (_episode(spec, task, group, *conversation, counts) for group, conversation in enumerate(conversations))
    episodes = list(islice(filter(None, found), spec.sft.steps * spec.sft.examples_per_step))
    said = "; ".join(f"{what}: {count:,}" for what, count in counts.items())
    if not episodes:
        raise ZerorlError(f"No conversation in {spec.agent.conversations} has a reply to learn from. {said}.")
    say(f"SFT has {len(episodes):,} of the {len(conversations):,} conversations in {spec.agent.conversations}. {said}.")
    return episodes


def _rows(source: str) -> Iterator[Row]:
    if (file := Path(source).expanduser()).is_file():
        return read_rows(file, lambda names: not set(COLUMNS).isdisjoint(names))
    if file.suffix or not re.fullmatch(r"[\w-][\w.-]*/[^/]+", source):
        raise ZerorlError(f"agent.conversations is {source}, which is neither a file nor a hub id.")
    return hub_rows(source, "train")


def _exchanges(messages: Sequence[Any]) -> list[Exchange]:
    """Replies before the first action, such as "OK.", only acknowledge the instructions, and are left out."""
    exchanges: list[Exchange] = []
    seen: list[str] = []
    for raw, message in zip(messages, map(read_message, messages), strict=True):
        if message.role != "assistant":
            seen.append(message.text)
            continue
        exchange = Exchange("\n\n".join(seen), message.text, str(raw.get("loss")).lower() not in ("false", "0"))
        if exchanges or exchange.react:
            exchanges.append(exchange)
            seen = []
    return exchanges


def _episode(
    spec: RunSpec, task: "Games", group: int, name: str, exchanges: list[Exchange], counts: Counter[str]
) -> Episode | None:
    """A conversation brings its own instructions, so the game's are left out. Nothing checks that it was won."""
    if not exchanges:
        counts["Conversations with no action"] += 1
        return None
    agent = spec.agent
    prompt = game_prompt(spec.prompt, agent.format, "", task.tokenizer, task.prompt.end_ids)
    (opening,) = prompt.encode(task.tokenizer, [exchanges[0].observation])
    if len(opening) >= task.context_tokens:
        counts["Conversations whose task is longer than agent.context_tokens"] += 1
        return None
    transcript = Transcript(prompt, task.tokenizer, opening, task.context_tokens, agent.history)
    moves, turns = list[Move](), list[Turn]()
    for exchange, result in zip(exchanges, [*(later.observation for later in exchanges[1:]), ""], strict=True):
        thought, action = exchange.react or ("", "")
        tag = expert_tag(moves, action) if agent.format == "meta" else "think"
        text = write(tag, thought, action) if thought else f"<action>{action}{END}" if action else exchange.reply
        turn = task.written_turn(transcript.prompt_ids(), text)
        turn.move = Move(exchange.observation, 0, tag if thought else None, thought, action, result, admissible=True)
        faults = {
            "marked as having no loss": not exchange.has_loss,
            "with no action": not action,
            "longer than max_new_tokens": len(turn.ids) > spec.max_new_tokens,
        }
        fault = next((what for what, applies in faults.items() if applies), None)
        counts[f"Replies {fault}, which are only context" if fault else "Replies in the loss"] += 1
        turns += [] if fault else [turn]
        moves.append(turn.move)
        transcript.add(turn.ids, result)
    verdict = Verdict("correct", None, "taken from agent.conversations, and not checked")
    return Episode(Problem(name, name, ""), group, turns, verdict, all(move.tag for move in moves)) if turns else None
