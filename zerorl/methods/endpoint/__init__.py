"""`generator=endpoint`: score, search with or learn from a model that an OpenAI-compatible server runs."""

import re
from importlib.util import find_spec
from typing import Any

from zerorl.extend import Method, RunSpec, ZerorlError
from zerorl.extend.system import SECRET_NAME, holds_key
from zerorl.methods.endpoint.spec import ADDRESS, IN_WORDS, LIMITS, EndpointSpec, is_address


def uses_chat(spec: RunSpec) -> bool:
    return spec.endpoint.api == "chat" or (spec.endpoint.api == "auto" and spec.prompt.style == "chat")


def teacher_spec(spec: RunSpec, address: str) -> RunSpec:
    api = "chat" if spec.endpoint.api == "auto" else spec.endpoint.api
    changes = {"generator": "endpoint", "endpoint": spec.endpoint.model_copy(update={"url": address, "api": api})}
    return spec.model_copy(update={"model": spec.endpoint.model or address, "stages": "none"} | changes)


class Endpoint(Method):
    sections = {"endpoint": EndpointSpec}
    provides = {
        "server": {"endpoint": ".model:ServedModel"},
        "teacher": {"http": teacher_spec, "https": teacher_spec},
        "phrases": lambda spec: {"extra work": "the server's time"},
    }
    switch = "generator=endpoint, or an address as sft.teacher"

    def is_used(self, spec: RunSpec) -> bool:
        return spec.generator == "endpoint" or any(map(is_address, spec.other_models))

    def validate(self, spec: RunSpec) -> None:
        if is_address(spec.model):
            raise ZerorlError("model is an address. Give the model's name, with generator=endpoint and endpoint.url.")
        for name, model in [("sft.teacher", spec.sft.teacher), *(("A server", model) for model in spec.other_models)]:
            if is_address(model) and not re.fullmatch(ADDRESS, str(model)):
                raise ZerorlError(f"{name} should be {IN_WORDS}.")
        if (spec.generator == "endpoint") != bool(spec.endpoint.url):
            raise ZerorlError("Set generator=endpoint and endpoint.url together. A teacher's address is sft.teacher.")

    def check(self, spec: RunSpec) -> None:
        if not self.is_used(spec):
            return
        _refuse_secrets(spec.endpoint.extra)
        limits = [spec.endpoint.extra.get(key, 1) for key in LIMITS]
        if limits == [None, None] or not all(limit is None or isinstance(limit, int) for limit in limits):
            raise ZerorlError(f"endpoint.extra must leave {' or '.join(LIMITS)} a number, or no budget can be kept.")
        if spec.generator == "endpoint":
            _refuse_what_it_cannot_do(spec)
        if not find_spec("openai"):
            raise ZerorlError("An endpoint needs the openai package: pip install 'zerorl[endpoint]'.")
        from zerorl.methods.endpoint.generator import check_endpoint

        check_endpoint(spec)


def _refuse_secrets(fields: Any, path: str = "endpoint.extra") -> None:
    """The spec is stored in the run folder and shown in its report."""
    for name, value in fields.items() if isinstance(fields, dict) else enumerate(fields):
        is_named = SECRET_NAME.search(str(name)) and not str(name).endswith(("eos_token", "stop_token"))
        if (is_named and isinstance(value, str | dict | list)) or (isinstance(value, str) and holds_key(value)):
            raise ZerorlError(
                f"{path}.{name} looks like a key or a header, and every setting is stored in the run folder.\n"
                "Put the key in OPENAI_API_KEY, and other headers in OPENAI_CUSTOM_HEADERS."
            )
        if isinstance(value, dict | list):
            _refuse_secrets(value, f"{path}.{name}")


def _refuse_what_it_cannot_do(spec: RunSpec) -> None:
    if spec.trains:
        raise ZerorlError(
            "A server's model cannot be trained. Set stages=none to score it, or sft.teacher=URL to learn from it."
        )
    needs_weights = {"data.pass_rate": spec.data.pass_rate, "reflection.probes": spec.reflection.probes}
    if keys := [key for key, is_set in needs_weights.items() if is_set]:
        raise ZerorlError(f"generator=endpoint cannot honour {' or '.join(keys)}. Set generator=local.")
    if uses_chat(spec) and spec.prompt.template_options:
        raise ZerorlError(
            "The server applies its own chat template. In place of prompt.template_options, "
            "set endpoint.extra={chat_template_kwargs: {...}}."
        )
    if uses_chat(spec) and (names := [name for name in ("search", "tools") if spec.uses(name)]):
        raise ZerorlError(
            f"The chat API cannot continue a response, which {names[0]} would do. Set endpoint.api=completions."
        )


METHOD = Endpoint()
