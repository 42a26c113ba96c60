"""What the sections of a spec are made of."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _split_commas(value: Any) -> Any:
    if not isinstance(value, str | int):
        return value
    return [part.strip() for part in str(value).split(",") if part.strip()]


Commas = BeforeValidator(_split_commas)
Text = Annotated[str, Field(min_length=1)]
Strings = Annotated[tuple[Text, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v or ())]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
