"""Tasks whose episodes take several turns: problems in a user's environment, and games."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zerorl.envs import Env
from zerorl.extend import Episode, Problem, PromptSpec, RunSpec, Turn, ZerorlError, derive
from zerorl.extend.running import (
    Actor,
    Generator,
    Progress,
    Prompt,
    Sampling,
    Task,
    Trajectory,
    build,
    build_prompt,
    encode_text,
    play,
)
from zerorl.extend.system import bar, find_plugin
from zerorl.methods.agents.adaptors import GameEnv, ProblemEnv
from zerorl.methods.agents.players import expert_player, random_player
from zerorl.methods.agents.prompt import game_prompt, game_template
from zerorl.methods.agents.replies import coso_weights, without_scaffold
from zerorl.methods.agents.scaffolds import Scaffold, make_scaffold
from zerorl.methods.agents.scaffolds.practice import practise
from zerorl.methods.agents.sessions import RemoteSession, Session, Traits
from zerorl.methods.agents.spec import AgentSpec


@dataclass(frozen=True, kw_only=True)
class MultiTurnTask(Task):
    """Each problem of `data.source` is played in an instance of the user's environment."""

    spec: RunSpec
    """That of the model that plays."""
    context_tokens: int
    is_teachers: bool = False
    scaffold: Scaffold | None = None
    counts_markers = False

    @property
    def agent(self) -> AgentSpec:
        return self.spec.agent

    @property
    def max_turns(self) -> int:
        return self.agent.max_turns * (self.scaffold.turns_per_action if self.scaffold else 1)

    @property
    def has_expert(self) -> bool:
        return False

    def expert_episodes(self, problems: Sequence[Problem]) -> list[Episode]:
        with bar("the expert's games", len(problems)) as progress:
            expert = expert_player(self.tokenizer, self.agent.format)
            return [trajectory.episode() for trajectory in self.play(expert, problems, 1, progress.update)]

    def with_model(self, policy: Callable[[], Any]) -> Task:
        """Inside `agent.scaffold`, once the model has practised in it. A teacher shares any that its student has."""
        if not self.agent.scaffold or self.is_teachers != (self.agent.scaffolded == "teacher"):
            return self
        task = replace(self, scaffold=make_scaffold(self.spec, isinstance(self, Games)))
        with closing(task):
            practise(task, self.spec, policy)
        return task

    @property
    def concurrent(self) -> bool:
        """Whether the environments are in other processes, and so should be called from threads."""
        return False

    def make_env(self, problem: Problem, number: int) -> Env:
        return ProblemEnv(str(self.agent.env), find_plugin(str(self.agent.env), "environment"), problem)

    def rollout(
        self,
        generator: Generator,
        problems: Sequence[Problem],
        samples: int,
        sampling: Sampling,
        progress: Progress = None,
    ) -> list[Episode]:
        def act(live: list[Trajectory]) -> list[Turn]:
            if generator.cache and not live[0].turns:
                generator.cache.advance()  # New episodes share more with each other than with the last ones.
            # Each turn has its own seed, so that the number of episodes played at once changes no sample.
            seeds = [derive(sampling.seed, trajectory.number, len(trajectory.turns)) for trajectory in live]
            return generator.generate([t.prompt_ids() for t in live], replace(sampling, seed=seeds), self.prompt)

        with generator.caching_prefixes():
            episodes = [trajectory.episode() for trajectory in self.play(act, problems, samples, progress)]
        for turn in (turn for episode in episodes for turn in episode.turns if self.agent.coso and turn.ids):
            turn.entropy_weights = coso_weights([self.tokenizer.decode([token]) for token in turn.ids])
        return episodes

    def for_teacher(self, teacher: str, prompt: Prompt, tokenizer: Any) -> Task:
        """An environment's text is put to the teacher as it is, with no request for a boxed answer."""
        model = build.pretrained(spec := build.teacher(self.spec, teacher))
        asked = PromptSpec(style="chat", template="{question}") if tokenizer.chat_template else spec.prompt
        prompt, room = self.prompt_for(asked, tokenizer, model.end_ids()), model.prompt_room(spec.max_new_tokens)
        return replace(self, spec=spec, prompt=prompt, tokenizer=tokenizer, context_tokens=room, is_teachers=True)

    def prompt_for(self, spec: PromptSpec, tokenizer: Any, model_end_ids: Sequence[int]) -> Prompt:
        return build_prompt(spec, tokenizer, model_end_ids)

    def replayed(self, attempts: Sequence[Episode]) -> list[Episode]:
        """The teacher's replies are played again in the student's prompt. An episode is kept if it is won again."""
        episodes = []
        for attempt, trajectory in zip(attempts, self._replay(attempts), strict=True):
            episode = replace(trajectory.episode(), group=attempt.group)
            episodes += [episode] if episode.verdict.correct and episode.formatted else []
        return episodes

    def _replay(self, attempts: Sequence[Episode]) -> list[Trajectory]:
        def turn(trajectory: Trajectory) -> Turn | None:
            if len(trajectory.turns) >= len(taught := replies[trajectory.number]):
                return None
            reply = self.written_turn(trajectory.prompt_ids(), taught[len(trajectory.turns)])
            fits = len(reply.ids) <= self.spec.max_new_tokens and self.prompt.cut(reply.text) == reply.text
            return reply if fits else None

        replies = [[t.text for t in a.turns] if self.scaffold else without_scaffold(a.turns) for a in attempts]
        return self.play(lambda live: list(map(turn, live)), [attempt.problem for attempt in attempts])

    def written_turn(self, prompt_ids: list[int], text: str) -> Turn:
        """A reply as this model would have had to write it: up to a stop string, or else up to its end token."""
        ids = encode_text(self.tokenizer, text)
        if text.endswith(self.prompt.stop):
            return Turn(prompt_ids, ids, text, "stop_string", 0.0)
        return Turn(prompt_ids, [*ids, *self.prompt.end_ids[:1]], text, "end_token", 0.0)

    def messages(self, episode: Episode) -> list[dict[str, str]]:
        pairs = [(turn.move.observation, turn.text) for turn in episode.turns if turn.move]
        return [
            {"role": role, "content": text}
            for pair in pairs
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]

    def play(
        self, actor: Actor, problems: Sequence[Problem], samples: int = 1, progress: Progress = None
    ) -> list[Trajectory]:
        """`samples` episodes of each problem, `agent.parallel` of them at a time."""
        agent, count, played = self.agent, len(problems) * samples, []
        threads = ThreadPoolExecutor(agent.parallel)
        map_envs: Any = threads.map if self.concurrent else map
        try:
            for start in range(0, count, agent.parallel):
                batch = [
                    Trajectory(n, problems[n // samples], n // samples, self._wrapped_env(problems[n // samples], n))
                    for n in range(start, min(count, start + agent.parallel))
                ]
                limits = (self.max_turns, self.context_tokens, agent.history)
                played += play(actor, batch, self.prompt, self.tokenizer, *limits, map_envs)
                if progress:
                    progress(len(batch))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)  # After Ctrl-C, `close` ends the calls under way.
        if played and all(trajectory.verdict and not trajectory.turns for trajectory in played):
            reason = played[0].episode().verdict.reason
            raise ZerorlError(f"No episode of {agent.env} could begin. In {problems[0].id}, {reason}.")
        return played

    def _wrapped_env(self, problem: Problem, number: int) -> Env:
        env = self.make_env(problem, number)
        return self.scaffold.wrap(env, problem) if self.scaffold else env


@dataclass(frozen=True, kw_only=True)
class Games(MultiTurnTask):
    """The problems are a game's own tasks."""

    sessions: list[Session]
    traits: Traits
    lists_actions: bool

    @property
    def has_expert(self) -> bool:
        return self.traits.has_expert

    @property
    def concurrent(self) -> bool:
        return isinstance(self.sessions[0], RemoteSession)

    def make_env(self, problem: Problem, number: int) -> Env:
        return GameEnv(self.sessions[number % len(self.sessions)], problem.id, self.agent, self.traits)

    def prompt_for(self, spec: PromptSpec, tokenizer: Any, model_end_ids: Sequence[int]) -> Prompt:
        """A teacher needs the game's instructions, even if the student's own template leaves them out."""
        usual = spec.model_copy(update={"template": None})
        return game_prompt(usual, self.agent.format, self.traits.instructions, tokenizer, model_end_ids)

    def messages(self, episode: Episode) -> list[dict[str, str]]:
        first, *others = super().messages(episode)
        template = game_template(self.traits.instructions, self.agent.format)
        return [first | {"content": template.replace("{question}", first["content"])}, *others]

    @property
    def baselines(self) -> list[str]:
        return ["random"] if self.lists_actions else []

    def baseline(
        self, name: str, generator: Any, problems: Sequence[Problem], sampling: Sampling, progress: Progress = None
    ) -> list[Episode]:
        """A player that picks among the admissible actions at random."""
        player = random_player(self.agent.format, sampling.seed)
        played = replace(self, scaffold=None).play(player, problems, 1, progress)
        return [trajectory.episode() for trajectory in played]

    def demonstrations(self) -> list[Episode]:
        """The games that the expert wins, in replies that a rollout could have finished."""
        spec = self.spec
        kinds, count = self.agent.demonstrated, spec.sft.steps * spec.sft.examples_per_step
        problems = [problem for problem in self.order(spec) if not kinds or problem.subject in kinds]
        played = self.expert_episodes(problems[: min(self.agent.demonstrations, count)])
        if not (won := [episode for episode in played if episode.verdict.correct and episode.formatted]):
            raise ZerorlError(
                f"The expert won none of {len(played)} games in well-formed turns (the first: "
                f"{played[0].verdict.reason}). Raise agent.max_turns, or check the expert."
            )
        if (longest := max(len(turn.ids) for episode in won for turn in episode.turns)) > spec.max_new_tokens:
            raise ZerorlError(f"The expert's replies take up to {longest} tokens. Raise max_new_tokens to that.")
        return won

    def sft_settings(self) -> object:
        file = Path(self.agent.conversations or "").expanduser()
        count, kinds = self.agent.demonstrations, self.agent.demonstrated
        return file.stat().st_mtime_ns if file.is_file() else (count, kinds) if kinds else count

    def close(self) -> None:
        with ThreadPoolExecutor(len(self.sessions)) as threads:
            list(threads.map(lambda session: session.close(), self.sessions))
