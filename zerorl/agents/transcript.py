"""What an agent reads. It is built from token ids, so the model sees its own replies exactly as it sampled them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from zerorl.agents.replies import END, TAGS
from zerorl.errors import ZerorlError
from zerorl.policy.prompt import SLOT, Prompt, build_prompt
from zerorl.spec import RunSpec
from zerorl.spec.task import AgentSpec


@dataclass(frozen=True)
class Dialogue(Prompt):
    """`before` the first observation, `after` each, and `between` a reply and the next."""

    between: str


def build_dialogue(spec: RunSpec, instructions: str, tokenizer: Any, end_ids: Sequence[int]) -> Dialogue:
    tags = " or ".join(", ".join(f"<{tag}>" for tag in TAGS[spec.agent.format]).rsplit(", ", 1))
    template = spec.prompt.template or f"{instructions}\nThink in {tags} tags, then act in <action> tags.\n{{question}}"
    prompt = build_prompt(spec.prompt.model_copy(update={"template": template.lstrip()}), tokenizer, end_ids)
    if spec.prompt.style != "chat":
        return Dialogue(prompt.style, prompt.before, prompt.after + "\n", (END,), prompt.end_ids, "\n")
    messages = [{"role": role, "content": SLOT} for role in ("user", "assistant", "user")]
    between = tokenizer.apply_chat_template(messages, tokenize=False).split(SLOT)[2]
    return Dialogue(prompt.style, prompt.before, prompt.after, (END,), prompt.end_ids, between)


class Transcript:
    """The task, then as many of the latest turns as `agent.history` and the budget of tokens allow."""

    def __init__(self, dialogue: Dialogue, tokenizer: Any, spec: AgentSpec, budget: int, task: str) -> None:
        self.tokenizer, self.spec = tokenizer, spec
        self.head = replace(dialogue, after="").encode(tokenizer, [task])[0]
        self.after, self.between = tokenizer([dialogue.after, dialogue.between], add_special_tokens=False).input_ids
        self.room = budget - len(self.head) - len(self.after)
        self.past: list[list[int]] = []
        self.latest = ""
        if self.room <= 0:
            raise ZerorlError(
                f"the task alone takes {budget - self.room:,} tokens, and a prompt has room for {budget:,} "
                "(agent.context_tokens)"
            )

    def add(self, reply: list[int], observation: str) -> None:
        between = self.between[1:] if reply[-1:] == self.between[:1] else self.between  # it closed its own message
        self.past.append(self.after + reply + between + self._encode(observation))
        self.past, self.latest = self.past[-(self.spec.history or len(self.past)) :], observation

    def prompt(self, actions: Sequence[str] | None) -> list[int]:
        listed = self._encode(f"\nYou can: {', '.join(actions)}.") if actions and self.spec.list_actions else []
        if sum(map(len, self.past)) + len(listed) > self.room:
            # Down to half, so that the next few turns can reuse the cache.
            while len(self.past) > 1 and sum(map(len, self.past)) + len(listed) > self.room / 2:
                del self.past[0]
        body = [token for turn in self.past for token in turn] + listed
        if len(body) > self.room:
            body = (self._encode(f"\n{self.latest}".rstrip()) + listed)[: self.room]
        return self.head + body + self.after

    def _encode(self, text: str) -> list[int]:
        """An observation that spells out a control token stays text."""
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids
