"""Typed functions as tools, and the carrying out of a model's call."""

import asyncio
import inspect
import json
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from zerorl.extend import PluginError, ToolResult, ZerorlError, brief
from zerorl.extend.system import find_plugin, redact
from zerorl.methods.tools.sandbox import Sandbox, open_sandbox
from zerorl.methods.tools.spec import ToolSpec

_ONE_AT_A_TIME = threading.Lock()  # A user's function need not be safe for threads.


class Call(NamedTuple):
    """What the model asked for. Neither part can be trusted."""

    tool: str
    arguments: Any
    """An object of arguments, or the text of a fenced block. It is None if the call could not be read."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON schema of its arguments."""
    adapter: TypeAdapter[Any]
    """Checks the arguments, and calls the function with them."""

    @property
    def text_parameter(self) -> str | None:
        """The name of its parameter, if it has only one and that is text."""
        properties = self.parameters["properties"]
        return next(
            (name for name, own in properties.items() if len(properties) == 1 and own.get("type") == "string"), None
        )

    @property
    def schema(self) -> dict[str, Any]:
        """The tool as a chat template takes it."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


def python(code: str) -> str:
    """Runs Python code, and gives back what it prints. Nothing is kept from one call to the next."""
    return code  # The toolbox passes this on to the sandbox.


def load_tools(names: Sequence[str]) -> dict[str, Tool]:
    """The tools of the setting `tools`, by the names under which the model calls them."""
    tools: dict[str, Tool] = {}
    for name in names:
        tool = _as_tool(python if name == "python" else find_plugin(name, "tool"), name)
        if tool.name in tools or (tool.name in ("python", "output") and name != "python"):
            raise ZerorlError(f"The tool {name} would be called '{tool.name}', and that name is taken. Rename it.")
        tools[tool.name] = tool
    return tools


def _as_tool(function: Any, name: str) -> Tool:
    inner = function.func if isinstance(function, partial) else function
    if not inspect.isroutine(inner) or not re.fullmatch(r"\w+", inner.__name__):
        raise PluginError(f"The tool {name} must be a function with a name, or a partial of one.")
    signature, bound = inspect.signature(function, eval_str=True), getattr(function, "keywords", {})
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name not in bound]
    for parameter in parameters:
        if parameter.annotation is parameter.empty or parameter.kind not in _BY_NAME:
            raise PluginError(
                f"The tool {name} takes '{parameter}'. Give each parameter a name and a type, as in city: str, "
                "so that the model can be told what to pass."
            )

    def call(**arguments: Any) -> Any:
        value = function(**arguments)
        return asyncio.run(value) if inspect.iscoroutine(value) else value

    # What a partial has bound is neither shown to the model nor open to it.
    vars(call)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, call))
        schema = adapter.json_schema()
    except PydanticUserError as error:
        raise PluginError(f"The tool {name} has a parameter that JSON cannot hold: {brief(error)}.") from error
    return Tool(inner.__name__, inspect.getdoc(inner) or "", schema, adapter)


_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Toolbox:
    tools: dict[str, Tool]
    spec: ToolSpec
    sandbox: Sandbox | None

    def run(self, call: Call) -> ToolResult:
        """Whatever goes wrong comes back to the model as an error, and does not stop the run."""
        result = self._run(call)
        output, limit = result.output.encode(errors="replace").decode(), self.spec.output_chars
        if len(output) > limit:
            return ToolResult(result.tool, f"{output[:limit]}\nError: the output is over {limit} characters.", True)
        return replace(result, output=output)

    def _run(self, call: Call) -> ToolResult:
        if call.arguments is None:
            return ToolResult("", "Error: no call could be read.", True)
        if not (tool := self.tools.get(call.tool)):
            return ToolResult("", f"Error: there is no such tool. There is {', '.join(self.tools)}.", True)
        try:
            with _ONE_AT_A_TIME:
                value = tool.adapter.validate_python(_arguments(tool, call.arguments))
        except ValidationError as errors:
            faults = [f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in errors.errors()]
            return ToolResult(tool.name, f"Error: {'; '.join(faults)}.", True)
        except Exception as error:
            return ToolResult(tool.name, redact(f"{type(error).__name__}: {error}"), True)
        if tool.name == "python" and self.sandbox:
            return self.sandbox(value)
        plain = to_jsonable_python(value, fallback=str, bytes_mode="base64")
        return ToolResult(tool.name, plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False), False)


def _arguments(tool: Tool, given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        given = {tool.text_parameter: given} if tool.text_parameter else json.loads(given.strip() or "{}")
    if not isinstance(given, dict):
        raise TypeError("the arguments must be a JSON object.")
    return given


@contextmanager
def open_toolbox(tools: dict[str, Tool], spec: ToolSpec) -> Iterator[Toolbox]:
    with open_sandbox(spec) if "python" in tools else nullcontext() as sandbox:
        yield Toolbox(tools, spec, sandbox)
