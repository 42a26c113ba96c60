"""The two ways in which a model is told of its tools, calls them and reads their output."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from zerorl.extend import Problem, PromptSpec, ToolResult, ZerorlError
from zerorl.extend.running import SLOT, Prompt, build_prompt, encode_text, write_response
from zerorl.methods.tools.spec import ToolSpec
from zerorl.methods.tools.toolbox import Call, Tool

REQUEST = "```output"
_LAST_BLOCK = re.compile(r"```[ \t]*(\w*)[ \t]*\n((?:(?!```).)*)```\s*\Z", re.DOTALL)
_EXAMPLE = Problem("example", "What is 17 to the power of 5?", "1419857")
_EXAMPLE_WORKING = f"\n```python\nprint(17 ** 5)\n```\n{REQUEST}\n{_EXAMPLE.answer}\n```\n"

Examples = Sequence[tuple[Problem, str]]


@dataclass(frozen=True)
class Fenced:
    """The convention of ToRA (Gou et al., 2023): a block named after the tool, and then the opening of an output block.

    Sampling stops at that opening, so the model cannot write an output itself.
    """

    tools: dict[str, Tool]
    describe: bool
    stop: ClassVar[tuple[str, ...]] = (REQUEST,)

    def build_prompt(self, spec: PromptSpec, tokenizer: Any, end_ids: Sequence[int], examples: Examples) -> Prompt:
        if self.describe:
            spec = spec.model_copy(update={"system": "\n\n".join(filter(None, [spec.system, self._description()]))})
        if self.describe and "python" in self.tools:
            shown = write_response(spec, _EXAMPLE.answer, SLOT)
            examples = [(_EXAMPLE, re.sub(f" ?{SLOT} ", _EXAMPLE_WORKING, shown)), *examples]
        prompt = build_prompt(spec, tokenizer, end_ids, examples)
        if clashing := [stop for stop in prompt.stop if stop in _EXAMPLE_WORKING]:
            raise ZerorlError(f"The stop string {clashing[0]!r} would cut every call of a tool. Change prompt.stop.")
        return prompt

    def _description(self) -> str:
        lines = ["To call a tool, write a fenced block with its name, and then an output block."]
        for tool in self.tools.values():
            holds = tool.text_parameter and f"the {tool.text_parameter}"
            holds = holds or f"a JSON object of this schema: {json.dumps(tool.parameters, ensure_ascii=False)}"
            lines.append(f"{tool.name}: {tool.description} Its block holds {holds}.")
        if "python" not in self.tools:  # Otherwise the worked example shows this.
            lines.append(f"A call looks like this:\n```{next(iter(self.tools))}\n...\n```\n{REQUEST}\n...\n```")
        return "\n".join(lines)

    def read(self, text: str) -> tuple[str, list[Call]]:
        """A turn's own words, and its calls."""
        written, asked, _ = text.partition(REQUEST)
        if not asked:
            return text, []
        if not (block := _LAST_BLOCK.search(written)):
            return written, [Call("", None)]
        name = "python" if block[1] in ("", "py") else block[1]
        return written[: block.start()], [Call(name, block[2].removesuffix("\n"))]

    def reply(self, results: Sequence[ToolResult], tokenizer: Any, prompt: Prompt) -> list[int]:
        """The tokens between a turn that made calls and the next one."""
        return encode_text(tokenizer, f"\n{results[0].output}\n```\n")


@dataclass(frozen=True)
class Template:
    """The model's own chat template renders the tools and their output, and transformers parses its calls."""

    tools: dict[str, Tool]
    parser: Any
    """A tokenizer that has a response template."""
    opening: str
    """What the chat template writes before the assistant's turn."""
    stop: ClassVar[tuple[str, ...]] = ()

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [tool.schema for tool in self.tools.values()]

    def build_prompt(self, spec: PromptSpec, tokenizer: Any, end_ids: Sequence[int], examples: Examples) -> Prompt:
        return build_prompt(spec, tokenizer, end_ids, examples, self.schemas)

    def read(self, text: str) -> tuple[str, list[Call]]:
        try:
            message = self.parser.parse_response(text, prefix=self.opening, tools=self.schemas)
            functions = [call.get("function", call) for call in message.get("tool_calls") or ()]
            calls = [Call(str(function["name"]), function.get("arguments") or {}) for function in functions]
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return "", [Call("", None)]
        return f"{message.get('content') or ''}\n" if calls else text, calls

    def reply(self, results: Sequence[ToolResult], tokenizer: Any, prompt: Prompt) -> list[int]:
        """The template is rendered with placeholders, so that an output cannot pass for one of its control tokens."""
        names = [result.tool or "unknown" for result in results]
        calls = [{"type": "function", "function": {"name": name, "arguments": {"x": "\ue001"}}} for name in names]
        messages: list[dict[str, Any]] = [{"role": "user", "content": "?"}]
        messages += [{"role": "assistant", "content": "", "tool_calls": calls[:1]}]
        messages += [{"role": "tool", "name": name, "content": SLOT} for name in names]
        text = _ready_for_reply(tokenizer, messages, prompt.template_options)
        first, *others = tokenizer(text.rpartition("\ue001")[2].split(SLOT), add_special_tokens=False).input_ids
        ids = first[next(place for place, token in enumerate(first) if token in prompt.end_ids) :]
        for result, after in zip(results, others, strict=True):
            ids += encode_text(tokenizer, result.output) + after
        return ids


Format = Fenced | Template


def choose_format(tools: dict[str, Tool], spec: ToolSpec, prompt: PromptSpec, tokenizer: Any) -> Format:
    """`tokenizer` is the caller's to give away, since it may be given a response template."""
    if spec.format == "fenced" or (spec.format == "auto" and prompt.style != "chat"):
        return Fenced(tools, spec.describe)
    from trl.chat_template_utils import add_response_schema, supports_tool_calling

    if prompt.style != "chat":
        raise ZerorlError("tool.format=template needs prompt.style=chat.")
    if not supports_tool_calling(tokenizer):
        if spec.format == "auto":
            return Fenced(tools, spec.describe)
        raise ZerorlError("This model's chat template has no tool calls. Set tool.format=fenced.")
    try:
        parser = tokenizer if getattr(tokenizer, "response_template", None) else add_response_schema(tokenizer)
    except ValueError:
        raise ZerorlError(
            "This model's chat template has tool calls, but neither its tokenizer nor TRL can parse them. "
            "Set tool.format=fenced."
        ) from None
    question = [{"role": "user", "content": "?"}]
    return Template(tools, parser, _ready_for_reply(tokenizer, question, prompt.template_options))


def _ready_for_reply(tokenizer: Any, messages: list[dict[str, Any]], options: dict[str, Any]) -> str:
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options)
