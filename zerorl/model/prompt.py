"""The one object that owns a run's template, stop rules and answer format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from typing import Any

from jinja2 import TemplateError

from zerorl.errors import ZerorlError, brief
from zerorl.model.vision import vision_of
from zerorl.records import ChatQuestion, Problem, Verdict
from zerorl.spec.task import PromptSpec
from zerorl.system.images import REFERENCE

BOX_REQUEST = r"Reason step by step, and put your final answer within \boxed{}."
SLOT = "\ue000"  # private-use, so it stands for the question without occurring in an example


@dataclass(frozen=True)
class Style:
    template: str
    response: str
    """A response in this style's format."""
    stop: tuple[str, ...]
    preamble: str = ""


_NEXT_QUESTION = ("\nQuestion:", "\nProblem:")
STYLES = {
    "plain": Style("Question: {question}\nAnswer:", " {working} The answer is {answer}.", _NEXT_QUESTION),
    "boxed": Style(
        "Question: {question}\n" + BOX_REQUEST + "\nAnswer:",
        r" {working} The answer is $\boxed{{{answer}}}$.",
        _NEXT_QUESTION,
    ),
    "r1": Style(
        "User: {question}\nAssistant: <think>",
        " {working} </think> <answer> {answer} </answer>",
        ("</answer>", "\nUser:"),
        "The User sets a problem and the Assistant solves it. The Assistant works inside <think> </think> tags, "
        "then gives the result alone inside <answer> </answer> tags.\n\n",
    ),
    "chat": Style("{question}\n" + BOX_REQUEST, r"{working} The answer is $\boxed{{{answer}}}$.", ()),
}
_UNTAGGED = r"(?:(?!</?(?:think|answer)>).)*"
_R1_FORMAT = re.compile(rf"{_UNTAGGED}</think>\s*<answer>{_UNTAGGED}</answer>\s*", re.DOTALL)


@dataclass(frozen=True)
class Prompt:
    """The text around a question, and what ends the response."""

    style: str
    before: str
    after: str
    stop: tuple[str, ...]
    end_ids: tuple[int, ...]
    """Tokens that end a response, the model's own first."""
    between: str = "\n"
    """In an episode of several turns, the text between a reply and the observation that follows it."""
    messages: tuple[dict[str, str], ...] = field(default=(), repr=False, compare=False)
    """In the chat style, the messages that `before` and `after` were made from. The last holds `SLOT`."""
    tools: list[dict[str, Any]] | None = field(default=None, repr=False, compare=False)
    template_options: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def render(self, question: str, tokenizer: Any = None) -> str:
        """With the `tokenizer`, a question that is a conversation goes through its chat template."""
        if tokenizer and self.messages and isinstance(question, ChatQuestion):
            return self._render_chat(question.messages, tokenizer)
        return self.before + question + self.after

    def _render_chat(self, conversation: list[dict[str, str]], tokenizer: Any) -> str:
        """The conversation's system message joins the prompt's own, and its turns follow the prompt's examples."""
        (*own, frame), (*earlier, last) = self.messages, conversation
        system = [
            messages.pop(0)["content"]
            for messages in (own, earlier)
            if messages[:1] and messages[0]["role"] == "system"
        ]
        messages = [{"role": "system", "content": "\n\n".join(system)}] if system else []
        messages += [*own, *earlier, {"role": "user", "content": frame["content"].replace(SLOT, last["content"])}]
        try:
            options = {"tools": self.tools, "add_generation_prompt": True} | self.template_options
            return tokenizer.apply_chat_template(messages, tokenize=False, **options)
        except TemplateError as error:
            raise ZerorlError(
                f"The model's chat template refuses the messages that end in {last['content'][:60]!r}: {brief(error)}."
            ) from error

    def _encode_as_text(self, tokenizer: Any, question: str) -> list[int]:
        """A question that spells out a control token must not be able to end its own turn."""
        frames, contents = [self.before, self.after], [question]
        if self.messages and isinstance(question, ChatQuestion):
            frames = self._render_chat([m | {"content": SLOT} for m in question.messages], tokenizer).split(SLOT)
            contents = [message["content"] for message in question.messages]
        ids = encode_with_images(tokenizer, frames[0])
        for content, frame in zip(contents, frames[1:], strict=False):
            ids += encode_with_images(tokenizer, content, split_special_tokens=True) + encode_with_images(
                tokenizer, frame
            )
        return ids

    def encode(self, tokenizer: Any, questions: Sequence[str]) -> list[list[int]]:
        """The token ids of each question's prompt."""
        if not questions:
            return []
        options = {"add_special_tokens": False, "verbose": False}
        texts = [self.render(question, tokenizer) for question in questions]
        encoded = tokenizer(texts, **options).input_ids
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        for i, question in enumerate(questions):
            if any(token in question for token in special):
                encoded[i] = self._encode_as_text(tokenizer, question)
            elif REFERENCE.search(texts[i]):
                encoded[i] = encode_with_images(tokenizer, texts[i])
        # A chat template writes its own opening token.
        opening = [] if self.style == "chat" else tokenizer("x").input_ids[:1]
        opening = opening if opening == [tokenizer.bos_token_id] else []
        return [opening + ids for ids in encoded]

    def cut(self, text: str) -> str:
        """The text up to the first stop string. A closing tag is part of the answer, so it stays."""
        hits = [(text.index(stop), stop) for stop in self.stop if stop in text]
        if not hits:
            return text
        start, stop = min(hits)
        return text[: start + len(stop)] if stop.startswith("</") else text[:start]

    def stop_ids(self, tokenizer: Any) -> list[int]:
        """For samplers that know no stop strings: the end tokens, and each token that holds a whole stop string."""
        texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))]) if self.stop else []
        return [*self.end_ids, *(token for token, text in enumerate(texts) if any(stop in text for stop in self.stop))]

    def well_formed(self, response: str, verdict: Verdict) -> bool:
        """Whether the response commits to one answer in this style's format."""
        if verdict.outcome in ("no_answer", "hedged"):
            return False
        if self.style == "r1":
            return bool(_R1_FORMAT.fullmatch(response))
        return verdict.form != "bare" if self.style == "plain" else verdict.form == "box"


def encode_with_images(tokenizer: Any, text: str, **options: Any) -> list[int]:
    """The ids of a text and of the images in it. As in SmolVLM's template, no space stands before an image."""

    def encode(part: str) -> list[int]:
        return tokenizer(part, add_special_tokens=False, verbose=False, **options).input_ids

    ids, (*parts, last) = [], REFERENCE.split(text)
    for before, name in zip(parts[::2], parts[1::2], strict=True):
        if not (vision := vision_of(tokenizer.name_or_path)):
            raise ZerorlError(
                f"This task has images, which zerorl cannot show to {tokenizer.name_or_path}. "
                "Choose a local model of the Idefics3 architecture, such as HuggingFaceTB/SmolVLM-256M-Instruct."
            )
        ids += encode(before.rstrip(" ")) + vision.ids(name)
    return ids + encode(last)


def write_response(spec: PromptSpec, answer: str, working: str = "", boxed: bool = False) -> str:
    """A response in the style's format, as an example shows it or as a check of the reward uses it.

    The plain style states its answer in words, or with `boxed` in a box.
    """
    working = re.sub(r"<<[^<>]*>>|\n####.*\Z", "", working).strip()  # GSM8K's calculator notes and last line
    if any(stop in working for stop in spec.stop if stop.isspace()):
        working = " ".join(working.split())  # an example must not run past the stop rule that it teaches
    response = STYLES["boxed" if boxed and spec.style == "plain" else spec.style].response
    return (response if working else response.replace("{working} ", "")).format(working=working, answer=answer)


def build_prompt(
    spec: PromptSpec,
    tokenizer: Any,
    model_end_ids: Sequence[int] = (),
    examples: Sequence[tuple[Problem, str]] = (),
    tools: list[dict[str, Any]] | None = None,
) -> Prompt:
    """The prompt that `spec` describes, after `examples`: problems with their responses. `tools` go to the template."""
    style = STYLES[spec.style]
    template = spec.template or style.template
    if spec.style == "chat" and not (spec.template or spec.system) and _asks_for_box(tokenizer):
        template = "{question}"
    asked = [template.replace("{question}", q) for q in [*(problem.question for problem, _ in examples), SLOT]]
    responses = [response for _, response in examples]
    # Qwen's base models end on <|endoftext|> even where the tokenizer names the chat template's token as its end.
    end_ids = [*model_end_ids, tokenizer.get_added_vocab().get("<|endoftext|>"), tokenizer.eos_token_id]
    stop, between = style.stop + spec.stop, "\n"
    messages = []
    if spec.style == "chat":
        messages += [{"role": "system", "content": spec.system}] if spec.system else []
        for question, response in zip(asked, [*responses, SLOT], strict=True):
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": response}]
        text, end_of_turn, between = _chat(tokenizer, messages, tools, spec.template_options)
        end_ids.append(end_of_turn)
    else:
        text = f"{spec.system}\n\n" if spec.system else ""
        text += "" if spec.template else style.preamble
        text += "".join(f"{q}{r}\n\n" for q, r in zip(asked, responses, strict=False)) + asked[-1]
        if spec.template and (label := re.match(r"\w[\w ]{0,19}:", spec.template)):
            stop += ("\n" + label[0],)  # the model has begun the template again
    before, _, after = text.rpartition(SLOT)
    unique_ids = tuple(dict.fromkeys(i for i in end_ids if i is not None))
    chat = tuple(messages[:-1]), tools, spec.template_options
    return Prompt(spec.style, before, after, tuple(dict.fromkeys(stop)), unique_ids, between, *chat)


def _asks_for_box(tokenizer: Any) -> bool:
    """Whether the chat template brings its own request for a boxed answer, as Qwen2.5-Math's does."""
    message = [{"role": "user", "content": SLOT}]
    return bool(tokenizer.chat_template) and r"\boxed" in tokenizer.apply_chat_template(message, tokenize=False)


def _chat(
    tokenizer: Any, messages: list[dict[str, str]], tools: Any, options: dict[str, Any]
) -> tuple[str, int | None, str]:
    """The conversation as text, the token that closes the assistant's turn, and the text up to the user's next one."""
    if not tokenizer.chat_template:
        raise ZerorlError("This model has no chat template. Set prompt.style to plain, boxed or r1.")
    _check_options(tokenizer, options)
    render = partial(tokenizer.apply_chat_template, tokenize=False, **options)
    closing = render(messages).rpartition(SLOT)[2]
    closing_ids = tokenizer(closing, add_special_tokens=False).input_ids
    end_of_turn = next((i for i in closing_ids if i in tokenizer.added_tokens_decoder), None)
    exchange = [{"role": role, "content": SLOT} for role in ("user", "assistant", "user")]
    between = render(exchange).rpartition(SLOT)[0].rpartition(SLOT)[2]
    return render(messages[:-1], tools=tools, add_generation_prompt=True), end_of_turn, between


def _check_options(tokenizer: Any, options: dict[str, Any]) -> None:
    """A template passes over a variable that it does not know, so a misspelt one would leave thinking on."""
    words = set(re.findall(r"\w+", str(tokenizer.chat_template))) - {"messages", "tools", "add_generation_prompt"}
    for name in options.keys() - words:
        hint = "".join(f" Did you mean '{word}'?" for word in get_close_matches(name, words, 1))
        raise ZerorlError(f"prompt.template_options sets '{name}', which is no option of this chat template.{hint}")
