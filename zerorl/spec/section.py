"""What the sections of a spec are made of."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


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


Commas = BeforeValidator(_split_commas)
Text = Annotated[str, Field(min_length=1)]
Strings = Annotated[tuple[Text, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v or ())]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
