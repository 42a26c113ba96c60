"""What a method is written with. `docs/methods.md` shows how, and lists the modules beside this one.

This module has what declares a method, and is quick to import.
"""

from typing import TYPE_CHECKING, Any

from zerorl.errors import DivergedError, PluginError, ZerorlError, brief, nearest
from zerorl.plugins import registry
from zerorl.plugins.methods import Method
from zerorl.records import (
    UNGRADED,
    Episode,
    Form,
    Move,
    Problem,
    Row,
    ToolResult,
    TruncatedText,
    Turn,
    Verdict,
    common_prefix,
    groups,
    json_value,
)
from zerorl.seeds import derive, step_seed
from zerorl.spec.section import (
    INPUT_PATH,
    MAX_SAMPLES,
    OPERATIONAL,
    OTHER_MODEL,
    PLUGIN_NAME,
    RUNS_CODE,
    Commas,
    Fraction,
    Plugin,
    Section,
    Strings,
    Text,
    UserCode,
    matching,
    registered,
)
from zerorl.spec.task import DataSpec, PromptSpec, parse_levels, with_weights
from zerorl.spec.training import GROUP_ADVANTAGES

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec
else:
    RunSpec = Any  # The class is made from the methods' sections, so they can name it only in annotations.
