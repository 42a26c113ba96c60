"""The settings of tool use."""

from typing import Annotated, Literal

from pydantic import Field

from zerorl.extend import PLUGIN_NAME, Commas, Section, UserCode, matching

ToolName = Annotated[str, matching(f"python|{PLUGIN_NAME}", "python, or your own function as module:name")]


class ToolList(Section):
    tools: Annotated[tuple[ToolName, ...] | None, Commas, UserCode("tool")] = None
    """What the model may call in the middle of a response: python, or typed functions of your own."""


class ToolSpec(Section):
    format: Literal["auto", "fenced", "template"] = "auto"
    """How a call is written: as a fenced block, or as the chat template has it. With auto, the latter if it can be."""
    describe: bool = True
    """Begin a fenced prompt with a description of the tools and an example. Without it, describe them yourself."""
    max_calls: int = Field(4, ge=1, le=100)
    """Calls in one response at most. A further call ends the response."""
    output_chars: int = Field(500, ge=10, le=100_000)
    """Length limit of a call's output. A longer one is cut, and ends in an error."""
    sandbox: Literal["monty", "bubblewrap"] = "monty"
    """Where python runs: in monty, a small interpreter, or under bubblewrap, in CPython with SymPy and NumPy."""
    seconds: int = Field(5, ge=1, le=600)
    """The processor time that a call of python may take."""
    memory_mb: int = Field(512, ge=32, le=65_536)
    """The memory that a call of python may take."""
