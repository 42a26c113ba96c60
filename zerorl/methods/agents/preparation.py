"""From a spec with `agent.env` to its task, checked before any weights load."""

import inspect
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from zerorl.extend import GROUP_ADVANTAGES, Problem, RunSpec, ZerorlError, registry
from zerorl.extend.problems import Problems, limited
from zerorl.extend.running import DEFAULTS, build, prepare_problems
from zerorl.methods.agents.conversations import read_conversations
from zerorl.methods.agents.credit import turn_advantages
from zerorl.methods.agents.prompt import game_prompt
from zerorl.methods.agents.sessions import EnvError, LocalSession, RemoteSession, Session
from zerorl.methods.agents.spec import AgentSpec
from zerorl.methods.agents.task import Games, MultiTurnTask

# The settings, by key or by prefix, that would do nothing.
IDLE_IN_TURNS = ("reflection.", "reward.majority", "reward.overlong", "reward.extraction", "search.step_ends")
IDLE_IN_GAMES = (*IDLE_IN_TURNS, "data.", "prompt.shots", "prompt.stop")
ONLY_IN_GAMES = ("agent.format", "agent.list_actions", "agent.coso", "agent.demonstrations", "agent.conversations")
IDLE_WITHOUT_TAGS = (*IDLE_IN_TURNS, *ONLY_IN_GAMES, "agent.demonstrated")
SPLITS = ("L0", "L1", "L2", "test", "test_small", "validation")
"""The names that the built-in games give their evaluation sets."""


def prepare_env(spec: RunSpec) -> MultiTurnTask:
    advantage = partial(turn_advantages, spec=spec) if spec.grpo.advantage in GROUP_ADVANTAGES else None
    return replace(_prepare(spec), advantage=advantage)


def _prepare(spec: RunSpec) -> MultiTurnTask:
    """A class with a method `tasks` is a game. Any other is made once for each episode at a problem."""
    agent = spec.agent
    make = registry.find("environment", agent.env)
    if isinstance(make, type) and not (hasattr(make, "reset") and hasattr(make, "step")):
        raise ZerorlError(f"The environment {agent.env} needs the methods reset and step.")
    room = build.pretrained(spec).prompt_room(max(spec.max_new_tokens, spec.eval_max_new_tokens))
    context_tokens = min(agent.context_tokens or room, room)
    if agent.env in registry.names("environment"):
        return _prepare_games(spec, make.from_spec(spec) if hasattr(make, "from_spec") else make, context_tokens)
    if _is_game(make):
        return _prepare_games(spec, make, context_tokens)
    _refuse_idle(spec, IDLE_WITHOUT_TAGS, ["agent.method=rlvmr"] if agent.method == "rlvmr" else [])
    task = prepare_problems(spec, by_grader=False)
    multi_turn = MultiTurnTask(**vars(task), spec=spec, context_tokens=context_tokens)
    multi_turn.make_env(task.train[0], 0).reset()
    return multi_turn


def _is_game(make: Any) -> bool:
    """A function that takes no arguments may return a game too."""
    inner = getattr(make, "func", make)
    if isinstance(inner, type):
        return hasattr(inner, "tasks")
    return all(p.default is not p.empty for p in inspect.signature(make).parameters.values())


def _prepare_games(spec: RunSpec, make: Callable[[], Any], context_tokens: int) -> Games:
    agent = spec.agent
    idle = [f"sft.traces={spec.sft.traces}"] if spec.sft.traces in ("checked", "answers", "self") else []
    idle += [f"prompt.style={spec.prompt.style}"] if spec.prompt.style in ("boxed", "r1") else []
    _refuse_idle(spec, IDLE_IN_GAMES, idle)
    try:
        sessions = _open_sessions(agent, make)
        with closing(sessions[0]) as session:
            traits = session.call("describe")
            train = _tasks(session, "train", agent, is_needed=bool(spec.last_step))
            sets = [_tasks(session, split, agent) for split in spec.eval.sets]
            lists_actions = session.call("reset", (train or sets[0])[0].id).actions is not None
    except EnvError as error:
        raise ZerorlError(f"The environment {agent.env} does not work: {error}.") from None
    if spec.sft_steps and spec.sft.traces == "solutions" and not traits.has_expert:
        raise ZerorlError(f"{agent.env} has no method expert() for SFT to learn from. Set stages=grpo.")
    if spec.sft_steps and agent.conversations:
        read_conversations(agent.conversations)
    train, named = _hold_out(train, dict(zip(spec.eval.sets, sets, strict=True)))
    kinds = sorted({problem.subject for problem in train if problem.subject})
    if spec.sft_steps and agent.demonstrated and not set(agent.demonstrated) <= set(kinds):
        named_kinds = ", ".join(kinds) or "they have none"
        raise ZerorlError(f"Set agent.demonstrated to null, or to some kinds of the training tasks ({named_kinds}).")
    tokenizer = (model := build.pretrained(spec)).tokenizer()
    return Games(
        train,
        {name: limited(games, spec.eval.limit, spec.data.seed) for name, games in named.items()},
        game_prompt(spec.prompt, agent.format, traits.instructions, tokenizer, model.end_ids()),
        tokenizer,
        spec=spec,
        context_tokens=context_tokens,
        sessions=sessions,
        traits=traits,
        lists_actions=lists_actions,
    )


def _open_sessions(agent: AgentSpec, make: Callable[[], Any]) -> list[Session]:
    trusted = agent.env in registry.names("environment") and getattr(getattr(make, "func", make), "in_process", False)
    return [LocalSession(make) if trusted else RemoteSession(make, agent.timeout) for _ in range(agent.parallel)]


def _tasks(session: Session, split: str, agent: AgentSpec, is_needed: bool = True) -> Problems:
    names = session.call("tasks", split) if split.replace("_", "").isalnum() else []
    if is_needed and not names:
        others = [name for name in SPLITS if agent.env in registry.names("environment") and session.call("tasks", name)]
        advice = f" Choose eval.sets from {', '.join(others)}." if others else ""
        advice = " It can only be scored: set stages=none." if split == "train" else advice
        raise ZerorlError(f"{agent.env} has no tasks in '{split}'.{advice}")
    kinds = {name: name.partition("/")[0] if "/" in name else None for name in names}
    return Problems(f"{agent.env}, {split}", tuple(Problem(n, n, "", subject=kind) for n, kind in kinds.items()))


def _hold_out(train: Problems, sets: dict[str, Problems]) -> tuple[Problems, dict[str, Problems]]:
    """Keep evaluation tasks out of training. RLVMR's split L2 also keeps whole kinds of task out of every other."""
    if not train:
        return train, sets
    tested = {problem.id for games in sets.values() for problem in games}
    unseen = {problem.subject for problem in sets.get("L2", ())} - {None}

    def without_unseen(games: Problems) -> Problems:
        advice = "L2 must leave some kinds to train on."
        return games.sift("kinds of L2", lambda p: "a kind of L2" if p.subject in unseen else None, advice)

    if unseen:
        train = without_unseen(train)
        sets = {name: games if name == "L2" else without_unseen(games) for name, games in sets.items()}
    advice = "Give each split its own tasks."
    return train.sift("overlap", lambda p: "in an evaluation set" if p.id in tested else None, advice), sets


def _refuse_idle(spec: RunSpec, prefixes: tuple[str, ...], more: list[str]) -> None:
    usual = DEFAULTS.flat()
    changed = [key for key, value in spec.flat().items() if value != usual[key] and key != "data.seed"]
    if idle := [key for key in changed if key.startswith(prefixes)] + more:
        advice = "Start from a game's preset, such as household." if "data." in prefixes else "Leave them as they were."
        raise ZerorlError(f"A run in {spec.agent.env} has no use for {', '.join(idle)}. {advice}")
