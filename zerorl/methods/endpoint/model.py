"""A model that a server runs. Its weights cannot be read, so it is known by its address and by what it answers."""

import tempfile
from pathlib import Path

from zerorl.extend import RunSpec
from zerorl.extend.running import Generator, Pretrained, RunFolder, Sampling, Task
from zerorl.extend.system import text_digest
from zerorl.methods.endpoint import uses_chat
from zerorl.methods.endpoint.stand_in import stand_in_folder

QUESTIONS = 3
COMPARED = 200  # characters, since rounding in a busy server can part two long greedy responses


class ServedModel(Pretrained):
    def __init__(self, local: Pretrained, spec: RunSpec) -> None:
        """`local` supplies the tokenizer for the completions API."""
        super().__init__(local.name)
        self.local, self.spec = local, spec

    def folder(self, needs_weights: bool = False) -> str:
        return str(stand_in_folder()) if uses_chat(self.spec) else self.local.folder(needs_weights)

    def digest(self) -> str:
        own = self.spec.endpoint
        return text_digest(repr((self.name, own.url, own.model, uses_chat(self.spec), own.extra)))

    def generator(self, folder: Path) -> Generator:
        from zerorl.methods.endpoint.generator import EndpointGenerator

        return EndpointGenerator(self.spec, self.tokenizer(), folder)

    def changed_answer(self, run: RunFolder, task: Task) -> str | None:
        """The first of a few of the run's greedy responses that the server no longer gives."""
        episodes = run.episodes(0, next(iter(task.sets), ""), "greedy")[:QUESTIONS]
        if not (turns := [episode.turns[0] for episode in episodes if episode.turns[0].prompt_ids]):
            return None
        prompts, greedily = [turn.prompt_ids for turn in turns], Sampling(self.spec.eval_max_new_tokens, 0.0, 0)
        with tempfile.TemporaryDirectory() as scratch:  # In the run's folder, the stored replies would answer.
            again = self.generator(Path(scratch)).generate(prompts, greedily, task.prompt)
        for turn, now in zip(turns, again, strict=True):
            length = min(COMPARED, len(turn.text)) if turn.tool_results else COMPARED  # A call ends a turn early.
            if turn.text[:length] != now.text[:length]:
                return f"the server answered {turn.text[:60]!r}, and now answers {now.text[:60]!r}"
        return None
