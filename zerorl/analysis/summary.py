"""What one run shows, recomputed from its stored episodes."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product
from pathlib import Path

from zerorl.analysis.health import Finding, History, all_findings
from zerorl.analysis.intervals import Estimate, paired_difference, proportion
from zerorl.analysis.metrics import accuracy
from zerorl.analysis.wording import phrases, report_parts
from zerorl.errors import ZerorlError
from zerorl.records import Episode, groups
from zerorl.spec.saved_models import model_label
from zerorl.store.run_folder import RunFolder

CHANGES = ("Newly solved", "Format fixed", "Lost", "Still wrong", "Still right")


def score(episodes: Sequence[Episode]) -> Estimate:
    return proportion([accuracy(group) for group in groups(episodes)])


def gain(before: Sequence[Episode], after: Sequence[Episode]) -> Estimate:
    return paired_difference([e.verdict.correct for e in before], [e.verdict.correct for e in after])


def points(change: Estimate) -> str:
    return f"{100 * change.value:+.1f} points, 95% interval {ends(change)}".replace("-", "\u2212")


def ends(change: Estimate) -> str:
    return f"{100 * change.low:+.1f} to {100 * change.high:+.1f}".replace("-", "\u2212")


def listed(names: Sequence[str], most: int = 8) -> str:
    names = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def quoted(name: str) -> str:
    """The name of an arm or a run in a sentence, where one such as "all" would otherwise read as a word."""
    return f"“{name}”"


def change_of(before: Episode, after: Episode) -> str:
    """One of `CHANGES`. The format was at fault if the earlier response never finished with a single answer."""
    if before.verdict.correct:
        return "Still right" if after.verdict.correct else "Lost"
    if not after.verdict.correct:
        return "Still wrong"
    return "Format fixed" if before.verdict.outcome in ("no_answer", "hedged") or before.truncated else "Newly solved"


class Summary:
    def __init__(self, folder: RunFolder) -> None:
        self.info, self.rows = folder.info(), folder.metrics()
        self.spec = folder.spec().ending_at(self.info.get("ended_after"))
        self.folder, self.phrases = folder, phrases(self.spec)
        self.episodes = cache(self._episodes)
        self.sizes: dict[str, int] = {name: funnel[-1]["left"] for name, funnel in self.info["sets"].items()}
        self.primary_set = next(iter(self.sizes), "")
        """The first evaluation set. A method's run may have none."""
        self.model = model_label(self.spec.model)
        is_branch = self.model != Path(self.spec.model).name  # Only a model in a run's folder is labelled otherwise.
        self.start_label = "At the start" if is_branch else "Untrained"

    def _episodes(self, step: int, name: str, mode: str) -> list[Episode]:
        episodes = self.folder.episodes(step, name, mode)
        metric = f"eval/{name}/{'pass@1' if mode == 'sampled' else mode}"
        if any(row["step"] == step and metric in row for row in self.rows):
            is_sampled = mode in ("sampled", "banned", "forced", "continued")
            expected = self.sizes[name] * (self.spec.eval.samples if is_sampled else 1)
            if len(episodes) != expected:
                raise ZerorlError(
                    f"{self.folder.episode_file(step, name, mode)} is damaged: it holds {len(episodes):,} of "
                    f"{expected:,} responses. Restore the file from a copy."
                )
        return episodes

    def check_evaluation(self, step: int) -> None:
        """Raise an error that names the first damaged file of that step's evaluation, if there is one."""
        for name, mode in product(self.sizes, ("greedy", "sampled", "few_shot")):
            self.episodes(step, name, mode)

    @property
    def has_gold(self) -> bool:
        return not self.primary_set or self.is_graded(self.primary_set)

    def is_graded(self, name: str) -> bool:
        """Whether the run has this set, and its responses were judged right or wrong."""
        return name in self.sizes and (not self.rows or self.rows[0].get(f"eval/{name}/no_gold") != 1)

    @property
    def trained_on(self) -> dict[str, int]:
        """The evaluation sets that are not held out, each with how many of its problems the model may have seen."""
        return {name: count for name, count in self.info.get("trained_on", {}).items() if count}

    def last_step(self, name: str) -> int:
        """The latest step at which the set was evaluated."""
        return max((row["step"] for row in self.rows if f"eval/{name}/length" in row), default=0)

    def before(self, name: str, mode: str = "greedy") -> list[Episode]:
        return self.episodes(0, name, mode) if self.rows else []

    def after(self, name: str, mode: str = "greedy") -> list[Episode]:
        return self.episodes(step, name, mode) if (step := self.last_step(name)) else []

    def final(self, name: str, mode: str = "greedy") -> list[Episode]:
        """After training, or before it if there has been none."""
        return self.episodes(self.last_step(name), name, mode)

    def conditions(self, name: str) -> dict[str, object]:
        """What must be equal for two scores on a set to be compared."""
        return {
            "the problems": [(e.problem.question, e.problem.answer) for e in self.before(name)],
            "the prompt": [self.info["prompt"][part] for part in ("before", "after", "stop")],
            "max_new_tokens": self.spec.eval_max_new_tokens,
            "eval.samples": self.spec.eval.samples,
            "eval.temperature": self.spec.eval.temperature,
            "eval.top_p or eval.top_k": (self.spec.eval.top_p, self.spec.eval.top_k),
            "reflection.markers": self.spec.reflection.markers,
            **self.spec.conditions,
            "the precision": self.info["hardware"]["dtype"],
        }

    def differing_conditions(self, other: "Summary", name: str) -> list[str]:
        """Of a method that only one of the runs uses, only the settings that were changed for it are named."""
        ours, theirs = (run.spec.flat() | run.conditions(name) for run in (self, other))
        keys = self.conditions(name) | other.conditions(name)
        return [key for key in keys if ours.get(key) != theirs.get(key)]

    @cached_property
    def findings(self) -> list[Finding]:
        size = self.sizes.get(self.primary_set, 0)
        history = History(self.spec, self.primary_set, size, self.phrases, bool(self.spec.grpo_steps))
        return all_findings(history, self.rows)

    def headline(self) -> str:
        if own := report_parts(self.spec.methods, "headline"):
            return own[0](self)
        before, after = self.before(self.primary_set), self.after(self.primary_set)
        noun = self.phrases["problems"]
        problems = f"{len(before):,} {'held-out' if self.primary_set == 'heldout' else self.primary_set} {noun}"
        if count := self.trained_on.get(self.primary_set):
            problems = f"{len(before):,} {noun} of {self.primary_set}, {count:,} of which it was trained on"
        if not before:
            return "Nothing has been evaluated yet."
        if not self.has_gold:
            return self._reward_headline(problems)
        if not after:
            opening = f"{self.start_label}, " if self.spec.last_step else ""
            return f"{opening}{self.model} solves {accuracy(before):.1%} of {problems}."
        step, change = self.last_step(self.primary_set), gain(before, after)
        stages = {"SFT": min(step, self.spec.sft_steps), self.phrases["algorithm"]: step - self.spec.sft_steps}
        steps = " and ".join(f"{n} {stage} step{'s' * (n != 1)}" for stage, n in stages.items() if n > 0)
        steps = "Training" if self.spec.stages == "load" else steps
        old, new = accuracy(before), accuracy(after)
        if change.excludes_zero:
            verb = "raised" if change.value > 0 else "lowered"
            return f"{steps} {verb} {self.model} from {old:.1%} to {new:.1%} on {problems}."
        out_of_reach = any(f.name == "Problems out of reach" and f.lasting for f in self.findings)
        if max(old, new) <= (0.15 if out_of_reach else 0.05):  # a few right answers may be guesses
            return (
                f"{self.model} solves almost nothing here: {round(old * len(before))} of {problems} before "
                f"{steps}, and {round(new * len(after))} after."
            )
        return f"{steps} made no detectable difference to {self.model} on {problems}: {old:.1%} to {new:.1%}."

    def _reward_headline(self, problems: str) -> str:
        key = f"eval/{self.primary_set}/reward"
        if not (rewards := [row[key] for row in self.rows if key in row]):
            return f"The {problems} have no gold answers, and no reward could be computed for them."
        change = f"went from {rewards[0]:.3g} to {rewards[-1]:.3g}" if len(rewards) > 1 else f"is {rewards[0]:.3g}"
        return f"The mean reward of {self.model} {change} on {problems}, which have no gold answers."

    def explanation(self) -> list[str]:
        """The sentences that a careful reader needs beside the headline."""
        said = []
        if self.info["status"] != "finished":
            said.append(f"This run has not finished ({self.info['status']}). {self.info['error'] or ''}".strip())
        for name, step in self.info.get("mended", ()):
            said.append(f"{name} failed, and was changed after step {step}.")
        if (step := self.info.get("grader_changed_after")) is not None:
            said.append(f"The grader changed after step {step}. The earlier evaluations were graded again.")
        said += [
            f"{n:,} problems of {name} were trained on."
            for name, n in self.trained_on.items()
            if name != self.primary_set
        ]
        if (extended := self.info.get("extended")) and self.spec.grpo.schedule != "constant":
            said.append(f"The run was planned for {extended[0]} steps and then extended, so its learning rate jumps.")
        before, after, few_shot = (
            self.before(self.primary_set),
            self.after(self.primary_set),
            self.before(self.primary_set, "few_shot"),
        )
        if not after or not self.has_gold:
            return said
        change = gain(before, after)
        said.append(f"The change in greedy accuracy is {points(change)}.")
        if 0 < self.spec.sft_steps < self.last_step(self.primary_set):
            tuned = self.episodes(self.spec.sft_steps, self.primary_set, "greedy")
            added = points(gain(tuned, after))
            said.append(f"SFT alone gave {accuracy(tuned):.1%}, and {self.phrases['algorithm']} added {added}.")
        if change.low <= 0:
            return said + [finding.cause for finding in self.findings if finding.lasting][:2]
        return [*said, self._against_few_shot(before, few_shot, after)] if few_shot else said

    def _against_few_shot(self, before: list[Episode], few_shot: list[Episode], after: list[Episode]) -> str:
        old, prompted, new = map(accuracy, (before, few_shot, after))
        opening = f"With {self.spec.eval.shots} worked examples and no training, the model scores {prompted:.1%}"
        margin = gain(few_shot, after)
        if margin.low > 0 and not any(episode.problem.solution for episode in few_shot):
            return (
                f"{opening.replace('worked ', '')}, and training leads that by {points(margin)}. But these problems "
                "have no worked solutions, so the examples show bare answers. Examples with working may do far better."
            )
        if margin.low > 0:
            share = max(0.0, (prompted - old) / (new - old))
            return (
                f"{opening}, so prompting alone gives {share:.0%} of the gain. Training leads it by {points(margin)}."
            )
        standing = "is behind" if margin.high < 0 else "cannot be told from"
        caveat = "so the gain may come only from learning the answer format"
        return f"{opening}. The trained model {standing} that ({points(margin)}), {caveat}."
