"""The settings of a model that an OpenAI-compatible server runs."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from zerorl.extend import OPERATIONAL, RUNS_CODE, Section, Text, json_value, matching

# An address is stored in the run folder, so it may hold neither a password nor a query, either of which could be a key.
ADDRESS = r"https?://[^\s/@?#]+(/[^\s?#]*)?"
IN_WORDS = "an address such as http://127.0.0.1:8000/v1, with no password or query. A key goes in OPENAI_API_KEY"
LIMITS = ("max_tokens", "max_completion_tokens")


def is_address(model: str | None) -> bool:
    return bool(re.match(r"https?://", model or ""))


class EndpointSpec(Section):
    url: Annotated[Annotated[str, matching(ADDRESS, IN_WORDS)] | None, RUNS_CODE] = None
    """The address of the server for `generator=endpoint`, such as `http://127.0.0.1:8000/v1`."""
    model: Text | None = None
    """The server's own name for the model. Default: `model` or, for a teacher, the only one that the server lists."""
    api: Literal["auto", "chat", "completions"] = "auto"
    """chat sends messages, and completions the exact prompt. auto is chat for `prompt.style=chat` and for a teacher."""
    extra: Annotated[dict[str, Any], BeforeValidator(lambda value: json_value(value or {}))] = Field({})
    """Further fields for each request, as in `{reasoning_effort: low}`. One that is null is not sent."""
    budget: Annotated[int, OPERATIONAL] = Field(5_000_000, ge=1)
    """Tokens that one run may send and receive in all. The run stops there, and resumes if this is raised."""
    concurrency: Annotated[int, OPERATIONAL] = Field(8, ge=1, le=512)
    """Requests that are under way at once."""
    retries: Annotated[int, OPERATIONAL] = Field(8, ge=0, le=1000)
    """Further tries of a request after a rate limit, a server's error or a lost connection."""
