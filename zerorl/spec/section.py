"""What the sections of a spec are made of."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from zerorl.plugins import registry


def _split_commas(value: Any) -> Any:
    if not isinstance(value, str | int):
        return value
    return [part.strip() for part in str(value).split(",") if part.strip()]


def matching(pattern: str, in_words: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"it should be {in_words}")
        return value

    return AfterValidator(check)


def one_of(value: str, names: Sequence[str], or_plugin: bool = False) -> str:
    """Check that a setting is one of `names` or, where that is allowed, a plug-in's `module:name`."""
    if value not in names and not (or_plugin and re.fullmatch(PLUGIN_NAME, value)):
        *others, last = [*names, "your own as module:name"] if or_plugin else names
        raise ValueError(f"it should be {', '.join(others)} or {last}" if others else f"it should be {last}")
    return value


def registered(*kinds: str, also: Sequence[str] = (), or_plugin: bool = False) -> AfterValidator:
    """Check that a setting is one of `also`, or a name that the registry has for one of `kinds`."""
    return AfterValidator(
        lambda value: one_of(value, [*also, *(name for kind in kinds for name in registry.names(kind))], or_plugin)
    )


@dataclass(frozen=True)
class UserCode:
    """Marks a setting that may name a user's plug-ins, which are then part of a run's identity."""

    role: str
    """What messages call such a plug-in."""


PLUGIN_NAME = r"[\w.]+:[\w.]+"
OPERATIONAL = "operational"
"""Marks a setting that cannot change a run's result beyond rounding, and so is no part of its identity."""
INPUT_PATH = "input path"
"""Marks a setting that names a file or a folder, whose contents are then part of a run's identity."""
OTHER_MODEL = "other model"
"""Marks a setting that names a further model, such as a teacher, whose weights are part of a run's identity."""
RUNS_CODE = "runs code"
"""Marks a setting that can make a run execute code or send a key, so that another's spec must be trusted first."""
MAX_SAMPLES = 16_384
MAX_EPISODES = 2**20
"""In one rollout."""
MAX_TOKENS = 2**22
Commas = BeforeValidator(_split_commas)
Text = Annotated[str, Field(min_length=1)]
STRING_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or ())
Strings = Annotated[tuple[Text, ...], STRING_LIST]
Plugin = Annotated[str, matching(PLUGIN_NAME, "a function or class of your own, or its module:name")]
Plugins = Annotated[tuple[Plugin, ...], BeforeValidator(lambda value: _split_commas(value or ()))]
TopP = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
