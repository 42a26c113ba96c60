"""The settings of the agent benchmarks. Each section holds the arguments of its environments."""

from typing import Annotated, Literal

from pydantic import Field

from zerorl.extend import INPUT_PATH, RUNS_CODE, Commas, Plugin, Section, Text, UserCode

Observe = Literal["text", "screenshot", "both"]


class MiniWobSpec(Section):
    tasks: Annotated[tuple[Text, ...] | None, Commas] = Field(None, min_length=1)
    """The pages to play, such as click-button, or all. Default: those that the scripted expert plays."""
    observe: Observe = "text"
    """Whether the model gets a list of the page's elements, its screenshot, or both."""
    act: Literal["elements", "mouse", "both"] = "elements"
    """Whether the model acts on elements by their numbers, with the mouse and keyboard, or in both ways."""


class AgentBenchSpec(Section):
    folder: Annotated[Text | None, INPUT_PATH, RUNS_CODE] = None
    """A checkout of THUDM/AgentBench."""


class WebShopSpec(Section):
    folder: Annotated[Text | None, INPUT_PATH] = None
    """The folder of WebShop's data files. Without it, the catalogue is generated."""
    goals: Literal["human", "synthetic"] = "human"
    """With those files, the instructions that people wrote, or those made from a template."""


class GaiaSpec(Section):
    folder: Annotated[Text | None, INPUT_PATH] = None
    """A copy of the data set gaia-benchmark/GAIA."""
    search: Annotated[Plugin | None, UserCode("search tool")] = None
    """A function from a query to the text of its results. Without it, the model cannot search."""


class OsWorldSpec(Section):
    folder: Annotated[Text | None, RUNS_CODE] = None
    """A checkout of xlang-ai/OSWorld."""
    provider: Literal["docker", "vmware", "virtualbox"] = "docker"
    """What runs the virtual machine."""
    machine: Text | None = None
    """The virtual machine's file. Default: the one that OSWorld downloads."""
    observe: Observe = "screenshot"
    """Whether the model gets the accessibility tree as text, a screenshot, or both."""


class GymnasiumSpec(Section):
    id: Annotated[Text | None, RUNS_CODE] = None
    """An id for `gymnasium.make`, or one of TextArena's games for one player, as in textarena:FrozenLake-v0."""
    instructions: Text | None = None
    """A text that heads every prompt."""
    win_at: float = 1.0
    """The sum of rewards from which an episode that terminates counts as won."""
