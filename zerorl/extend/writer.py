"""A model that answers requests in words, for methods that only need its text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.experiment import build
from zerorl.inference.generator import Sampling
from zerorl.spec.task import PromptSpec


class Writer:
    """The model of `spec`, here or on a server. A server's replies are kept in `folder`, so none is paid for twice."""

    def __init__(self, spec: Any, policy: Callable[[], Any], folder: Path) -> None:
        self.model, self.generator = build.pretrained(spec), build.generator(spec, policy, folder)
        self.prompt, _ = self.model.prompt(PromptSpec(), if_chat=PromptSpec(style="chat", template="{question}"))

    def __call__(self, requests: Sequence[str], sampling: Sampling) -> list[str]:
        if not (prompts := self.prompt.encode(self.generator.tokenizer, requests)):
            return []
        if (longest := max(map(len, prompts))) > (room := self.model.prompt_room(sampling.max_new_tokens)):
            raise ZerorlError(
                f"A request takes {longest:,} tokens, and {self.model.name} has room for {room:,} beside its reply. "
                "Choose a model with a longer context, or a lower limit on the reply."
            )
        return [turn.text for turn in self.generator.generate(prompts, sampling, self.prompt)]
