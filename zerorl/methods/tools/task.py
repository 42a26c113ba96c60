"""Answer each problem in one response that tool calls interrupt. Each stretch that the model writes is a turn."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import Episode, Problem, RunSpec, ToolResult, Turn, Verdict, derive
from zerorl.extend.running import (
    Generator,
    Progress,
    Sampling,
    Task,
    Trajectory,
    build,
    graded,
    play,
    prepare_problems,
    response_text,
)
from zerorl.methods.tools.formats import REQUEST, Format, choose_format
from zerorl.methods.tools.spec import ToolSpec
from zerorl.methods.tools.toolbox import Toolbox, load_tools, open_toolbox

MOST_AT_ONCE = 8  # Each call that runs may take all of `tool.memory_mb`.
_ENCODING = Lock()  # A tokenizer keeps `split_special_tokens` in itself, so threads must take turns.


@dataclass
class ToolEnv:
    """Answers the calls in a turn. A turn that has none, or more than are left, ends the episode."""

    problem: Problem
    task: "ToolTask"
    toolbox: Toolbox
    words: list[str] = field(default_factory=list)
    """Each turn without its calls."""
    results: list[list[ToolResult]] = field(default_factory=list)

    def reset(self) -> Observation:
        return Observation(self.problem.question)

    def step(self, text: str) -> Observation:
        task = self.task
        words, calls = task.format.read(text)
        self.words.append(words)
        if not calls or sum(map(len, self.results)) + len(calls) > task.settings.max_calls:
            return Observation("", done=True)
        self.results.append([self.toolbox.run(call) for call in calls])
        with _ENCODING:
            return Observation("", info={"ids": task.format.reply(self.results[-1], task.tokenizer, task.prompt)})


@dataclass(frozen=True, kw_only=True)
class ToolTask(Task):
    format: Format
    settings: ToolSpec
    context_tokens: int

    def rollout(
        self, generator: Any, problems: Sequence[Problem], samples: int, sampling: Sampling, progress: Progress = None
    ) -> list[Episode]:
        act = partial(self._next_turns, generator, sampling, progress)
        threads = ThreadPoolExecutor(min(MOST_AT_ONCE, os.cpu_count() or 1))
        with open_toolbox(self.format.tools, self.settings) as toolbox:
            envs = [ToolEnv(problem, self, toolbox) for problem in problems for _ in range(samples)]
            trajectories = [Trajectory(n, env.problem, n // samples, env) for n, env in enumerate(envs)]
            try:
                play(act, trajectories, self.prompt, self.tokenizer, self.settings.max_calls + 1, map_envs=threads.map)
            finally:
                threads.shutdown(cancel_futures=True)
        return [self._episode(trajectory, env) for trajectory, env in zip(trajectories, envs, strict=True)]

    def regrade(self, episode: Episode) -> Verdict:
        words = "".join(self.format.read(turn.text)[0] for turn in episode.turns)
        return graded(episode.problem, episode.group, replace(episode.turns[-1], text=words), self.prompt).verdict

    def _next_turns(
        self, generator: Generator, sampling: Sampling, progress: Progress, live: list[Trajectory]
    ) -> list[Turn | None]:
        """As in TRL, the tools' output counts towards `max_new_tokens`. A response with no room left gets no turn."""
        prompts = [trajectory.prompt_ids() for trajectory in live]
        used = [len(ids) - len(trajectory.transcript.opening) for ids, trajectory in zip(prompts, live, strict=True)]
        room = {i: sampling.max_new_tokens - count for i, count in enumerate(used) if count < sampling.max_new_tokens}
        # A batch has one limit, so all get the largest room and are cut afterwards, unless that passes the context.
        most, batches = max(room.values(), default=0), dict[int, list[int]]()
        for i in room:
            batches.setdefault(min(most, self.context_tokens - len(prompts[i])), []).append(i)
        rules = replace(self.prompt, stop=self.prompt.stop + self.format.stop)
        turns: list[Turn | None] = [None] * len(live)
        for limit, batch in batches.items():
            seeds = [derive(sampling.seed, live[i].number, len(live[i].turns)) for i in batch]
            own = replace(sampling, max_new_tokens=limit, seed=seeds)
            sampled = generator.generate([prompts[i] for i in batch], own, rules, None if live[0].turns else progress)
            for i, turn in zip(batch, sampled, strict=True):
                turns[i] = turn = _within(turn, room[i])
                turn.text = response_text(self.tokenizer, self.prompt, turn)  # This keeps the request for output.
        return turns

    def _episode(self, trajectory: Trajectory, env: ToolEnv) -> Episode:
        """Only the model's own words are graded: neither its code nor what that printed."""
        *earlier, last = turns = trajectory.turns
        for turn, results in zip(earlier, env.results, strict=False):
            turn.text, turn.tool_results = turn.text.partition(REQUEST)[0] if self.format.stop else turn.text, results
        if not trajectory.verdict:  # The output of its last call did not fit.
            last.stop = "length"
        words = replace(last, text="".join(env.words))
        return replace(graded(trajectory.problem, trajectory.group, words, self.prompt), turns=turns)


def _within(turn: Turn, room: int) -> Turn:
    """A turn that is cut keeps the mean entropy of all that was sampled."""
    if len(turn.ids) <= room:
        return turn
    logprobs, server_tokens = turn.logprobs and turn.logprobs[:room], turn.server_tokens and room
    return replace(turn, ids=turn.ids[:room], logprobs=logprobs, server_tokens=server_tokens, stop="length")


def prepare_tools(spec: RunSpec) -> Task:
    tools, model = load_tools(spec.tools), build.pretrained(spec)
    with open_toolbox(tools, spec.tool):  # A sandbox that does not start is found before any weights load.
        calls = choose_format(tools, spec.tool, spec.prompt, model.tokenizer())
    make_task = partial(ToolTask, format=calls, settings=spec.tool, context_tokens=model.prompt_room(0))
    return prepare_problems(spec, make_prompt=calls.build_prompt, make_task=make_task)
