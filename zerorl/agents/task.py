"""A task whose problems are an environment's games."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from zerorl.agents.credit import assign_credit
from zerorl.agents.play import Game, Player, play
from zerorl.agents.players import expert_player, model_player, random_player
from zerorl.agents.replies import coso_weights
from zerorl.agents.space import Replays
from zerorl.agents.transcript import Dialogue, Transcript, build_dialogue
from zerorl.analysis.conduct import conduct
from zerorl.envs.sessions import EnvError, Local, Remote, Session
from zerorl.errors import ZerorlError
from zerorl.policy.pretrained import end_ids, load_tokenizer
from zerorl.problems.funnel import Problems
from zerorl.progress import bar
from zerorl.records import Problem
from zerorl.rewards import find_function
from zerorl.spec import RunSpec
from zerorl.spec.task import AgentSpec
from zerorl.task import Episodes, Task, limited, prompt_room

if TYPE_CHECKING:
    from zerorl.policy.model import Policy

SHIPPED = {"household": "Household", "alfworld": "Alfworld", "scienceworld": "ScienceWorld"}
MATH_ONLY = ("data.", "reward.", "reflection.", "prompt.shots", "prompt.stop", "search.step_ends")
SHARED = ("data.seed", "reward.correct", "reward.format", "reward.random")


@dataclass(frozen=True)
class Games(Task):
    prompt: Dialogue
    spec: RunSpec
    tokenizer: Any
    sessions: list[Session]
    lists_actions: bool

    @property
    def baselines(self) -> list[str]:
        return ["random"] if self.lists_actions else []

    def rollout(self, policy: Callable[[], "Policy"], problems: Sequence[Problem], mode: str, **how: Any) -> Episodes:
        from zerorl.policy.hardware import packed_weights

        playing = partial(self._play, problems=problems, samples=how.pop("samples"), progress=how.pop("progress", None))
        if mode == "random":
            return playing(random_player(self.spec.agent.format, how["seed"]))
        with packed_weights(policy().model, policy().hardware):  # once, and not for every turn
            return playing(model_player(policy(), self.prompt, **how))

    def space(self, policy: "Policy", spec: RunSpec) -> Replays:
        return Replays(self.prompt, spec.agent.max_turns * spec.max_new_tokens, spec.agent.max_turns, self._games)

    def assign_advantages(self, episodes: Episodes, spec: RunSpec) -> None:
        assign_credit(episodes, spec)
        for turn in (turn for episode in episodes for turn in episode.turns if spec.agent.coso and turn.ids):
            turn.entropy_weights = coso_weights([self.tokenizer.decode([token]) for token in turn.ids])

    def examples(self, spec: RunSpec) -> Episodes:
        """The games that the expert wins, in replies that a rollout could have finished."""
        problems = self.order(spec)[: min(spec.agent.demonstrations, spec.sft.steps * spec.sft.examples_per_step)]
        with bar("the expert's games", len(problems)) as shown:
            played = self._play(expert_player(self.tokenizer, spec.agent.format), problems, 1, shown.update)
        if not (won := [episode for episode in played if episode.verdict.correct and episode.formatted]):
            raise ZerorlError(
                f"The expert won none of {len(played)} games in well-formed turns (the first: "
                f"{played[0].verdict.reason}). Raise agent.max_turns, or check the expert."
            )
        if (longest := max(len(turn.ids) for episode in won for turn in episode.turns)) > spec.max_new_tokens:
            raise ZerorlError(f"The expert's replies take up to {longest} tokens. Raise max_new_tokens to that.")
        return won

    def behaviour(self, episodes: Episodes, spec: RunSpec, prefix: str) -> dict[str, float]:
        return {f"{prefix}/{name}": value for name, value in conduct(episodes).items()}

    def close(self) -> None:
        for session in self.sessions:
            session.close()

    def _play(self, player: Player, problems: Sequence[Problem], samples: int, progress: Any) -> Episodes:
        return [game.episode() for game in self._games(player, problems, samples, progress)]

    def _games(self, player: Player, problems: Sequence[Problem], samples: int = 1, progress: Any = None) -> list[Game]:
        agent, room = self.spec.agent, prompt_room(self.spec)
        transcribe = partial(Transcript, self.prompt, self.tokenizer, agent, min(agent.context_tokens or room, room))
        return play(player, self.sessions, transcribe, problems, samples, agent, progress)


def prepare_games(spec: RunSpec) -> Games:
    _refuse_math_settings(spec)
    try:
        sessions = open_sessions(spec.agent)
        with closing(sessions[0]) as session:
            instructions, has_expert = _ask(session, "describe")
            train, *sets = [_games(session, split, spec) for split in ("train", *spec.eval.sets)]
            lists_actions = _ask(session, "reset", train[0].id).actions is not None
    except EnvError as error:
        raise ZerorlError(f"The environment {spec.agent.env} does not work: {error}.") from None
    if spec.sft_steps and spec.sft.traces != "search" and not has_expert:
        raise ZerorlError(f"{spec.agent.env} has no method expert() for SFT to learn from. Set stages=grpo.")
    named = dict(zip(spec.eval.sets, sets, strict=True))
    # RLVMR's L2 holds whole kinds of task out of training.
    unseen = {problem.subject for problem in named.get("L2", ())} - {None}

    def seen(problems: Problems) -> Problems:
        advice = "L2 must leave some kinds to train on."
        return problems.sift("kinds of L2", lambda p: "a kind of L2" if p.subject in unseen else None, advice)

    named = {name: limited(seen(games) if unseen and name != "L2" else games, spec) for name, games in named.items()}
    tested = {problem.id for games in sets for problem in games}
    train = (seen(train) if unseen else train).sift(
        "overlap", lambda p: "in an evaluation set" if p.id in tested else None, "Give each split its own tasks."
    )
    tokenizer = load_tokenizer(spec.model)
    dialogue = build_dialogue(spec, instructions, tokenizer, end_ids(spec.model))
    return Games(train, named, dialogue, None, spec, tokenizer, sessions, lists_actions)


def open_sessions(spec: AgentSpec) -> list[Session]:
    name = f"zerorl.envs.{spec.env}:{SHIPPED[spec.env]}" if spec.env in SHIPPED else str(spec.env)
    make = find_function(name, "environment")
    return [Local(make) if spec.env == "household" else Remote(make, spec.timeout) for _ in range(spec.parallel)]


def _ask(session: Session, *call: Any) -> Any:
    session.send(*call)
    return session.receive()


def _games(session: Session, split: str, spec: RunSpec) -> Problems:
    if not split.replace("_", "").isalnum() or not (names := _ask(session, "tasks", split)):
        advice = " Choose eval.sets from L0, L1 and L2." if spec.agent.env in SHIPPED else ""
        raise ZerorlError(f"{spec.agent.env} has no tasks in '{split}'.{advice}")
    kinds = {name: name.partition("/")[0] if "/" in name else None for name in names}
    return Problems(f"{spec.agent.env}, {split}", tuple(Problem(n, n, "", subject=kind) for n, kind in kinds.items()))


def _refuse_math_settings(spec: RunSpec) -> None:
    usual = RunSpec().flat()
    changed = [key for key, value in spec.flat().items() if value != usual[key] and key not in SHARED]
    idle = [key for key in changed if key.startswith(MATH_ONLY)]
    idle += [f"sft.traces={spec.sft.traces}"] * (spec.sft.traces not in ("solutions", "search"))
    if idle := idle + [f"prompt.style={spec.prompt.style}"] * (spec.prompt.style not in ("plain", "chat")):
        raise ZerorlError(f"An agent's run has no use for {', '.join(idle)}. Start from the preset household.")
