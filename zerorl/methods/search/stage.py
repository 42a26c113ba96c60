"""What a run does with search: train a verifier, test strategies, and find paths to learn from.

All is about the model of one step, and goes to one folder. A file that is there already is not made again.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from shutil import copytree
from statistics import fmean
from typing import Any

from zerorl import Experiment
from zerorl.extend import UNGRADED, Episode, Problem, RunSpec, ZerorlError
from zerorl.extend.running import Evaluation, Generator, Sampling, Task, build, read_episodes, write_episodes
from zerorl.extend.system import bar, exclusive, read_json, replacing, write_lines, write_text
from zerorl.extend.training import LocalGenerator, Policy
from zerorl.methods.search.files import read_searches, search_folder
from zerorl.methods.search.replays import Replays
from zerorl.methods.search.searcher import Found, Searcher, Trial
from zerorl.methods.search.space import Reasoning, Space, retrace
from zerorl.methods.search.tree import State, Tree
from zerorl.methods.search.verifier import Verifier, features, fit

ROLLED_AT_ONCE = 128


def evaluate_search(evaluation: Evaluation) -> dict[str, float]:
    """Search the first evaluation set, once for all the runs of a study that have this model and these settings."""
    spec, task, run = evaluation.spec, evaluation.task, evaluation.folder
    if not spec.search.strategies or evaluation.step not in (0, spec.last_step):
        return {}
    own, primary_set = search_folder(run, evaluation.step), next(iter(task.sets.values()))
    sampling = (spec.seed, spec.max_new_tokens, spec.eval.temperature, spec.eval.top_p, spec.eval.top_k)
    key = evaluation.shared_key(task.prompt, spec.search, spec.verifier, sampling, task.order(spec), primary_set.kept)
    if key and run.shared:
        with exclusive(run.shared / f"search-{key}") as shared:
            SearchStage(spec, task, evaluation.policy, evaluation.generator, shared).evaluate()
            with replacing(own) as copy:
                copytree(shared, copy)
    else:
        SearchStage(spec, task, evaluation.policy, evaluation.generator, own).evaluate()
    found: dict[str, list[bool]] = {}
    for row in read_searches(run, evaluation.step):
        if row["strategy"] in spec.search.strategies and row["verifier"] != "random":
            found.setdefault(f"search/{row['strategy']}/{row['budget']}", []).append(row["correct"])
    return {name: fmean(right) for name, right in found.items()}


def searched_attempts(experiment: Experiment, problems: Sequence[Problem], step: int) -> list[Episode]:
    """The traces `search`, for a stage that begins after `step`."""
    return _stage(experiment, step).attempts(problems)


def verifier_reward(experiment: Experiment) -> Callable[[Sequence[Episode]], list[float]]:
    return _stage(experiment, experiment.spec.sft_steps).reward()


def _stage(experiment: Experiment, step: int) -> "SearchStage":
    policy, folder = experiment.policy, search_folder(experiment.folder, step)
    return SearchStage(experiment.spec, experiment.task, lambda: policy, lambda: LocalGenerator(policy), folder)


@dataclass(frozen=True)
class SearchStage:
    spec: RunSpec
    task: Task
    policy: Callable[[], Policy]
    """The verifier reads its hidden states."""
    generator: Callable[[], Generator]
    folder: Path

    @cached_property
    def space(self) -> Space:
        task: Any = self.task
        if hasattr(task, "play"):  # The task takes several turns, and a step is one of them.
            return Replays(task.prompt, task.max_turns * self.spec.max_new_tokens, task.max_turns, task.play)
        return Reasoning(task.tokenizer, task.prompt, self.spec.search.step_ends, self.spec.max_new_tokens)

    def evaluate(self) -> None:
        """One sample is always tried, and so is the vote, whose attempts give the pass@k ceiling."""
        if (self.folder / "searches.jsonl").exists():
            return
        search, trials = self.spec.search, [Trial("sample", "none", self.space.path_tokens)]
        for strategy in dict.fromkeys(("vote", *search.strategies)):
            verifiers = ["none"] if strategy == "vote" else ["learned", "random"][: 1 + search.control]
            trials += [Trial(strategy, verifier, budget) for verifier in verifiers for budget in search.budgets]
        write_lines(self.folder / "searches.jsonl", self._search(next(iter(self.task.sets.values())), trials, _row))

    def attempts(self, problems: Sequence[Problem]) -> list[Episode]:
        """Every finished path of one search for each problem, the most valued first."""

        def paths(found: Found) -> list[Episode]:
            return [found.episode(leaf.state) for leaf in sorted(found.tree.leaves, key=lambda leaf: -leaf.value)]

        strategy = self.spec.search.for_training
        trial = Trial(strategy, "none" if strategy == "vote" else "learned", max(self.spec.search.budgets))
        return [episode for found in self._search(problems, [trial], paths) for episode in found if episode.tokens]

    def reward(self) -> Callable[[Sequence[Episode]], list[float]]:
        """The value of each response. It reads a copy of the policy as it is now, so that training cannot move it."""
        verifier = replace(self.verifier(), policy=self.policy().frozen_copy())
        return lambda group: verifier([path[-1] for path in retrace(self.space, group)])

    def verifier(self) -> Verifier:
        file, spec = self.folder / "verifier.json", self.spec
        if not file.exists():
            problems = self.task.order(spec)[-spec.verifier.problems :]  # those that training comes to last
            labels = self._labels(self._episodes("train", problems))
            states = [state for state in labels if not state.verdict]
            if len({state.problem for state in states}) < 2:
                raise ZerorlError("A verifier needs graded episodes of two training problems or more. Add problems.")
            weights = fit(states, features(self.policy(), states), labels, spec.verifier.labels == "fitted")
            tested = self._test(Verifier(self.policy(), weights))
            write_text(file, json.dumps({"weights": weights, "tested": tested}))
        return Verifier(self.policy(), read_json(file, "weights")["weights"])

    def _search(self, problems: Sequence[Problem], trials: list[Trial], keep: Callable[[Found], Any]) -> list[Any]:
        verifier = self.verifier() if any(trial.verifier == "learned" for trial in trials) else None
        with bar("searches", len(problems) * len(trials)) as shown:
            searcher = Searcher(self.generator(), self.space, self.spec, verifier, shown.update)
            return [keep(found) for found in searcher.search(problems, trials)]

    def _episodes(self, name: str, problems: Sequence[Problem]) -> list[Episode]:
        file, spec = self.folder / f"{name}.jsonl", self.spec
        if not file.exists():
            sampling = Sampling(spec.max_new_tokens, spec.eval.temperature, spec.seed, spec.eval.top_p, spec.eval.top_k)
            generator, purpose = self.generator(), f"the verifier's {name} set"
            write_episodes(file, self.task.attempts(generator, problems, spec.verifier.samples, sampling, purpose))
        return [episode for episode in read_episodes(file) if episode.verdict.outcome not in UNGRADED]

    def _labels(self, episodes: list[Episode]) -> dict[State, list[float]]:
        labels: dict[State, list[float]] = {}
        problems = {}
        for episode, path in zip(episodes, retrace(self.space, episodes), strict=True):
            for state in path:
                labels.setdefault(state, []).append(float(episode.verdict.correct))
                problems[state] = episode.problem
        if self.spec.verifier.labels == "rollouts":
            labels |= self._rolled_out({state: problem for state, problem in problems.items() if not state.finished})
        return labels

    def _rolled_out(self, problems: dict[State, Problem]) -> dict[State, list[float]]:
        spec, states, labels = self.spec, list(problems), dict[State, list[float]]()
        teacher = spec.verifier.teacher
        writer = LocalGenerator(build.load_policy(build.teacher(spec, teacher))) if teacher else self.generator()
        most = self.space.path_tokens
        ample = 2 * spec.verifier.rollouts * most
        with bar("rollouts from partial answers", len(states)) as shown:
            searcher = Searcher(writer, self.space, spec, ended=shown.update)
            for first in range(0, len(states), ROLLED_AT_ONCE):
                batch = states[first : first + ROLLED_AT_ONCE]
                trees = [Tree(replace(s, draws=[], children={}), ample, most, most, stops_at_win=False) for s in batch]
                searcher.run([tree.roll_out(spec.verifier.rollouts) for tree in trees])
                for state, tree in zip(batch, trees, strict=True):
                    graded = [(self.space.episode(leaf.state, problems[state], 0), leaf.count) for leaf in tree.leaves]
                    labels[state] = [float(episode.verdict.correct) for episode, n in graded for _ in range(n)]
        return labels

    def _test(self, verifier: Verifier) -> list[dict[str, Any]]:
        """Its value of every step of new episodes on the first evaluation set, beside how each episode ended."""
        episodes = self._episodes("test", next(iter(self.task.sets.values())))
        paths = zip(episodes, retrace(self.space, episodes), strict=True)
        met = [(episode, state) for episode, path in paths for state in path[1:] if not state.verdict]
        states = list(dict.fromkeys(state for _, state in met))
        values = dict(zip(states, verifier(states) if states else [], strict=True))
        return [
            {"group": e.group, "finished": s.finished, "value": round(values[s], 5), "correct": e.verdict.correct}
            for e, s in met
        ]


def _row(found: Found) -> dict[str, Any]:
    tree, places = found.tree, {node: place for place, node in enumerate(found.tree.nodes)}
    right = {leaf: found.episode(leaf.state).verdict.correct for leaf in tree.leaves}
    return {
        "group": found.group,
        **found.trial._asdict(),
        "tokens": tree.spent,
        "rewinds": tree.rewinds,
        "correct": bool(found.chosen and right[found.chosen]),
        "reached": any(right.values()),
        "chosen": found.chosen and places[found.chosen],
        "nodes": [
            [n.parent and places[n.parent], n.state.text, round(n.value, 3), n.count, right.get(n)] for n in places
        ],
    }
