"""A model that answers requests in words, for methods that only need its text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from zerorl.errors import ZerorlError
from zerorl.generate.generator import Sampling, open_generator
from zerorl.policy.pretrained import end_ids, prompt_room
from zerorl.policy.prompt import build_prompt
from zerorl.spec.run import RunSpec
from zerorl.spec.task import PromptSpec

if TYPE_CHECKING:
    from zerorl.policy.model import Policy


class Writer:
    """The model of `spec`, here or on a server. A server's replies are kept in `folder`, so none is paid for twice."""

    def __init__(self, spec: RunSpec, policy: Callable[[], "Policy"], folder: Path) -> None:
        self.name, self.model, self.generator = spec.model, spec.pretrained(), open_generator(spec, policy, folder)
        tokenizer = self.generator.tokenizer
        asked = PromptSpec(style="chat", template="{question}") if tokenizer.chat_template else PromptSpec()
        self.prompt = build_prompt(asked, tokenizer, end_ids(self.model))

    def __call__(self, requests: Sequence[str], sampling: Sampling) -> list[str]:
        if not (prompts := self.prompt.encode(self.generator.tokenizer, requests)):
            return []
        if (longest := max(map(len, prompts))) > (room := prompt_room(self.model, sampling.max_new_tokens)):
            raise ZerorlError(
                f"A request takes {longest:,} tokens, and {self.name} has room for {room:,} beside its reply. "
                "Choose a model with a longer context, or a lower limit on the reply."
            )
        return [turn.text for turn in self.generator.generate(prompts, sampling, self.prompt)]
