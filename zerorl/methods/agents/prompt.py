"""The prompt of a game: its instructions, the tags of a reply, and the first observation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from zerorl.extend import PromptSpec
from zerorl.extend.running import Prompt, build_prompt
from zerorl.methods.agents.replies import END, TAGS


@dataclass(frozen=True)
class GamePrompt(Prompt):
    def encode(self, tokenizer: Any, questions: Sequence[str]) -> list[list[int]]:
        """What follows an observation is encoded apart from it, so that a list of actions can go between them."""
        after = tokenizer(self.after, add_special_tokens=False).input_ids
        return [ids + after for ids in Prompt.encode(replace(self, after=""), tokenizer, questions)]


def game_template(instructions: str, style: str) -> str:
    tags = " or ".join(", ".join(f"<{tag}>" for tag in TAGS[style]).rsplit(", ", 1))
    return f"{instructions}\nThink in {tags} tags, then act in <action> tags.\n{{question}}".lstrip()


def game_prompt(
    spec: PromptSpec, style: str, instructions: str, tokenizer: Any, model_end_ids: Sequence[int]
) -> GamePrompt:
    template = (spec.template or game_template(instructions, style)).lstrip()
    prompt = build_prompt(spec.model_copy(update={"template": template}), tokenizer, model_end_ids)
    after = prompt.after if spec.style == "chat" else prompt.after + "\n"
    return GamePrompt(prompt.style, prompt.before, after, (END,), prompt.end_ids, prompt.between)
