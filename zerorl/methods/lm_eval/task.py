"""Answer the protocol's set with its own prompts, stops and length limit, and every other set as the run does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from zerorl.extend import Episode, Problem, RunSpec
from zerorl.extend.running import Generator, Progress, Prompt, Sampling, Task, build, graded, prepare_problems
from zerorl.methods.lm_eval.gsm8k import MAX_NEW_TOKENS, STOP, is_in_protocol


@dataclass(frozen=True, kw_only=True)
class ProtocolTask(Task):
    rules: Prompt
    prompt_tokens: int
    """As in the harness, a prompt that the model has no room for loses its beginning."""

    def rollout(
        self,
        generator: Generator,
        problems: Sequence[Problem],
        samples: int,
        sampling: Sampling,
        progress: Progress = None,
    ) -> list[Episode]:
        if not problems or not is_in_protocol(problems[0]):
            return super().rollout(generator, problems, samples, sampling, progress)
        encoded = self.rules.encode(self.tokenizer, [problem.source_columns["prompt"] for problem in problems])
        prompts = [ids[-self.prompt_tokens :] for ids in encoded for _ in range(samples)]
        turns = generator.generate(prompts, replace(sampling, max_new_tokens=MAX_NEW_TOKENS), self.rules, progress)
        return [graded(problems[i // samples], i // samples, turn, self.rules) for i, turn in enumerate(turns)]

    def baseline(
        self, name: str, generator: Generator, problems: Sequence[Problem], sampling: Sampling, progress: Progress
    ) -> list[Episode]:
        """The protocol has examples of its own, so its set has no few-shot baseline."""
        return [] if is_in_protocol(problems[0]) else super().baseline(name, generator, problems, sampling, progress)


def prepare(spec: RunSpec) -> Task:
    model = build.pretrained(spec)
    end_ids = tuple(i for i in dict.fromkeys([*model.end_ids(), model.tokenizer().eos_token_id]) if i is not None)
    rules, room = Prompt("plain", "", "", STOP, end_ids), model.prompt_room(MAX_NEW_TOKENS)
    return prepare_problems(spec, make_task=partial(ProtocolTask, rules=rules, prompt_tokens=room))
