"""What a run trains on and is judged by: its problems, its prompt, and how an episode is played."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from zerorl.inference.generator import Generator, Progress, Sampling
from zerorl.inference.rollout import answer_problems, graded
from zerorl.model.prompt import Prompt
from zerorl.plugins.loading import blaming, find_plugin
from zerorl.problems.funnel import Problems
from zerorl.problems.samplers import Sampler, Shuffle, draw_from, set_step
from zerorl.records import Episode, Problem, Verdict
from zerorl.seeds import derive
from zerorl.spec.training import StepSettings
from zerorl.system.digests import text_digest
from zerorl.system.progress import bar


@dataclass(frozen=True)
class Task:
    """Problems that are answered in one turn. A method may subclass it to play episodes in another way."""

    train: Problems
    sets: dict[str, Problems]
    """The evaluation sets by name. The first leads the report."""
    prompt: Prompt
    tokenizer: Any
    few_shot_prompts: tuple[Prompt, ...] = ()
    """The prompts of the few-shot baseline: with all of its examples, then with one fewer, and so on."""
    few_shot_room: int = 0
    """The most tokens that one of those prompts may take."""
    loaded: tuple[Problems, dict[str, Problems]] | None = None
    """The problems and the sets before any filter that needs the model's tokenizer."""
    usual_sampler: Callable[[Sequence[Problem], int, int], Shuffle] = Shuffle
    """It is used unless `grpo.sampler` is set. Its first epoch is also the order of the other stages."""
    advantage: Callable[[list[Episode]], Any] | None = None
    """If set, this takes the place of a group-relative `grpo.advantage`."""
    counts_markers: ClassVar[bool] = True
    """Whether reflection markers mean anything in its episodes."""

    @property
    def few_shot(self) -> Prompt | None:
        return self.few_shot_prompts[0] if self.few_shot_prompts else None

    def order(self, spec: StepSettings) -> list[Problem]:
        """One epoch. Every stage begins with the same order, and so learns from the same problems."""
        return self.usual_sampler(self.train.kept, spec.seed, spec.grpo.prompts_per_step).order()

    def sampler(self, spec: StepSettings) -> Sampler:
        """A new sampler of the problems that GRPO trains on."""
        problems = self.order(spec)[: spec.grpo.problems] if spec.grpo.problems else list(self.train.kept)
        if not (name := spec.grpo.sampler):
            return self.usual_sampler(problems, spec.seed, spec.grpo.prompts_per_step)
        with blaming(f"The sampler {name}(problems, seed)"):
            return find_plugin(name, "sampler")(problems, spec.seed)

    def batch(self, spec: StepSettings, step: int) -> list[Problem]:
        """The problems that a new sampler draws for a GRPO step, counted from 1."""
        set_step(sampler := self.sampler(spec), step, spec.grpo.sampler)
        return draw_from(sampler, spec.grpo.prompts_per_step, spec.grpo.sampler)

    def hash(self) -> str:
        """A digest of the problems that are left after every filter."""
        parts = (self.train, *self.sets.values())
        return text_digest("".join(ascii([(p.question, p.answer, p.solution) for p in part]) for part in parts))

    def rollout(
        self,
        generator: Generator,
        problems: Sequence[Problem],
        samples: int,
        sampling: Sampling,
        progress: Progress = None,
    ) -> list[Episode]:
        """`samples` episodes for each problem, grouped by the problem's place in `problems`."""
        return answer_problems(generator, self.prompt, problems, samples, sampling, progress)

    def regrade(self, episode: Episode) -> Verdict | None:
        """Today's verdict on a stored episode, or None if that would take playing it again."""
        if len(episode.turns) > 1 or episode.moves:
            return None
        return graded(episode.problem, episode.group, episode.turns[0], self.prompt).verdict

    def attempts(
        self, generator: Generator, problems: Sequence[Problem], samples: int, sampling: Sampling, purpose: str
    ) -> list[Episode]:
        """A rollout to learn from offline, with a progress bar and with random numbers of its own."""
        with bar(purpose, len(problems) * samples) as progress:
            seeded = replace(sampling, seed=derive(purpose, sampling.seed))
            return self.rollout(generator, problems, samples, seeded, progress.update)

    @property
    def baselines(self) -> list[str]:
        """The names of the evaluations that stand beside the untrained model's own."""
        return ["few_shot"] if self.few_shot else []

    def baseline(
        self,
        name: str,
        generator: Generator,
        problems: Sequence[Problem],
        sampling: Sampling,
        progress: Progress,
    ) -> list[Episode]:
        """Answer after worked examples. A question that leaves no room for all of them gets as many as fit."""
        episodes, left = [], list(range(len(problems)))
        for prompt in (*self.few_shot_prompts, self.prompt):
            encoded = prompt.encode(self.tokenizer, [problems[i].question for i in left])
            fitting = [i for i, ids in zip(left, encoded, strict=True) if len(ids) <= self.few_shot_room]
            prompted = replace(self, prompt=prompt)
            found = prompted.rollout(generator, [problems[i] for i in fitting], 1, sampling, progress)
            episodes += [replace(episode, group=i) for i, episode in zip(fitting, found, strict=True)]
            if not (left := sorted(set(left) - set(fitting))):
                break
        return sorted(episodes, key=lambda episode: episode.group)

    def demonstrations(self) -> list[Episode] | None:
        """Episodes for SFT to imitate, if the task has its own in place of the problems' worked solutions."""
        return None

    def with_model(self, policy: Callable[[], Any]) -> "Task":
        """The task once it has learnt what it needs from the model that will play it."""
        return self

    def for_teacher(self, teacher: str, prompt: Prompt, tokenizer: Any) -> "Task":
        """The same task for another model. `prompt` is how that one is asked a single question."""
        return replace(self, prompt=prompt, tokenizer=tokenizer)

    def replayed(self, attempts: Sequence[Episode]) -> list[Episode] | None:
        """A teacher's episodes in this model's own tokens, if the task has its own way of making them."""
        return None

    def messages(self, episode: Episode) -> list[dict[str, str]]:
        """An episode as a conversation, in the form that `datasets` and TRL use."""
        exchange = {"user": episode.problem.question, "assistant": episode.response}
        return [{"role": role, "content": content} for role, content in exchange.items()]

    def sft_settings(self) -> object:
        """Whatever else decides those episodes, so that a study shares an SFT stage only where it is the same."""
        return None

    def close(self) -> None:
        """End whatever processes the rollouts started."""
