"""The generator: prompts of token ids become requests, and replies become turns."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import Any

from zerorl.extend import RunSpec, Turn, ZerorlError, derive, nearest
from zerorl.extend.running import (
    Progress,
    Prompt,
    Sampling,
    build,
    decode,
    encode_text,
    extend_until_stop,
    response_text,
)
from zerorl.extend.system import say
from zerorl.methods.endpoint import uses_chat
from zerorl.methods.endpoint.replies import Reply, ReplyLog, Request, collect
from zerorl.methods.endpoint.server import NoAnswerError, Server
from zerorl.methods.endpoint.spec import LIMITS, is_address
from zerorl.methods.endpoint.stand_in import to_messages

# Servers have defaults of their own for these, such as llama.cpp's top_k of 40, which would change the distribution.
WHOLE_DISTRIBUTION = {"top_k": 0, "min_p": 0, "repetition_penalty": 1}


class EndpointGenerator:
    """It never has weights to be given or memory to give up, and the server caches prefixes by itself."""

    cache = None

    def __init__(self, spec: RunSpec, tokenizer: Any, folder: Path) -> None:
        self.spec, self.is_chat = spec, uses_chat(spec)
        self.tokenizer, self.server = tokenizer, Server(spec.endpoint)
        self.log = ReplyLog(folder / "replies.jsonl")
        self._encoding = Lock()  # A tokenizer keeps a call's options in itself, so threads must take turns.

    @cached_property
    def name(self) -> str:
        named = self.spec.endpoint.model or self.spec.model
        return _only_model(self.server) if is_address(named) else named

    def describe(self) -> dict[str, Any]:
        api = "chat" if self.is_chat else "completions"
        return {"name": f"{self.name} at {self.server.url}", "device": f"{api} API", "dtype": "the server's precision"}

    def caching_prefixes(self, spare: int = 0) -> AbstractContextManager[None]:
        return nullcontext()

    def batch_size(self, length: int) -> int:
        return 256

    def generate(
        self, prompts: Sequence[Sequence[int]], sampling: Sampling, stop_rules: Prompt, progress: Progress = None
    ) -> list[Turn]:
        requests, seen = [], Counter[object]()
        seeds = sampling.seed if isinstance(sampling.seed, Sequence) else [sampling.seed] * len(prompts)
        for ids, seed in zip(map(tuple, prompts), seeds, strict=True):
            seen[ids, seed] += 1
            requests.append(self._request(list(ids), sampling, derive(seed, ids, seen[ids, seed]), stop_rules))
        complete = partial(self.server.complete, stops=stop_rules.stop, count=lambda text: len(self._encode(text)))
        ask = self.server.chat if self.is_chat else complete
        replies = collect(requests, ask, self.log, self.spec.endpoint, progress)
        limit = sampling.max_new_tokens
        return [self._turn(ids, reply, limit, stop_rules) for ids, reply in zip(prompts, replies, strict=True)]

    def _request(self, ids: list[int], sampling: Sampling, seed: int, rules: Prompt) -> Request:
        """Greedy requests have no seed, so equal ones are paid for once."""
        body: dict[str, Any] = {"model": self.name, "max_tokens": sampling.max_new_tokens}
        if self.is_chat:
            body |= {"messages": to_messages(self.tokenizer, ids)}
        else:
            body |= {"prompt": self._prompt(ids)} | WHOLE_DISTRIBUTION
        body |= {"temperature": sampling.temperature}
        if sampling.temperature:
            body |= {"seed": seed % 2**31} | ({"top_k": sampling.top_k} if sampling.top_k else {})
            # 1 is the chat API's default, and reasoning models refuse the field whatever its value.
            body |= {} if self.is_chat and sampling.top_p == 1 else {"top_p": sampling.top_p}
        if (extra := self.spec.endpoint.extra).get("max_tokens", 1) is None:  # The limit then goes by its newer name.
            body |= {"max_completion_tokens": sampling.max_new_tokens}
        body = {key: value for key, value in (body | extra).items() if value is not None}
        context = (self.server.url, sampling.temperature and seed, rules.stop)
        return Request(body, len(ids), max(body.get(key, 0) for key in LIMITS), context)

    def _prompt(self, ids: list[int]) -> str | list[int]:
        """Every server takes text. Ids are sent only if a question spells out a control token, to keep that text."""
        tokenizer = self.tokenizer
        adds_opening = tokenizer("x").input_ids[:1] == ids[:1] == [tokenizer.bos_token_id]  # The server will too.
        text = decode(tokenizer, own := ids[adds_opening:])
        reread = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        is_same = [i for i in reread if i in self._control_ids] == [i for i in own if i in self._control_ids]
        return text if is_same else ids

    @cached_property
    def _control_ids(self) -> set[int]:
        return {number for number, token in self.tokenizer.added_tokens_decoder.items() if token.special}

    def _turn(self, prompt_ids: Sequence[int], reply: Reply, limit: int, rules: Prompt) -> Turn:
        """The ids are made from the text, and have no log-probabilities, so nothing may be trained on them by RL."""
        turn = Turn(list(prompt_ids), [], "", "length", 0.0)
        ids = self._encode(reply.text) + ([] if reply.truncated else list(rules.end_ids[:1]))
        extend_until_stop(self.tokenizer, rules, turn, ids, len(ids) + 1)
        turn.text = response_text(self.tokenizer, rules, turn)
        turn.server_tokens = reply.tokens if self.is_chat else min(limit, len(turn.ids))
        return turn

    def _encode(self, text: str) -> list[int]:
        with self._encoding:
            return encode_text(self.tokenizer, text)


def check_endpoint(spec: RunSpec) -> None:
    """Find the server and the model before anything is paid for. A run that has its teacher's traces needs neither."""
    is_teacher = spec.generator != "endpoint"
    spec = build.teacher(spec, next(filter(is_address, spec.other_models))) if is_teacher else spec
    try:
        _check_name(spec)
    except NoAnswerError:
        if not is_teacher:
            raise
        say(f"Warning: no server answers at {spec.endpoint.url}. The run will stop if it needs its teacher.")
    try:
        build.pretrained(spec).tokenizer()
    except ZerorlError:
        raise ZerorlError(
            f"The completions API needs the tokenizer of '{spec.model}', which does not load. Name the model by its "
            "Hugging Face id or folder.\nFor a model that has none, use the chat API: set prompt.style=chat."
        ) from None


def _check_name(spec: RunSpec) -> None:
    """Some servers answer to any name, which would put one model's score under another's."""
    server, name = Server(spec.endpoint), spec.endpoint.model or spec.model
    if is_address(name):
        _only_model(server)
    elif (listed := server.models()) and name not in listed:
        said = f"{server.url} does not list the model '{name}'. {nearest(name, listed):.300}"
        if not spec.endpoint.model:
            raise ZerorlError(f"{said}\nSet endpoint.model to the server's own name for it.")
        say(f"Warning: {said}")


def _only_model(server: Server) -> str:
    if len(listed := server.models()) != 1:
        raise ZerorlError(f"{server.url} lists {len(listed)} models. Set endpoint.model to the teacher's name there.")
    return listed[0]
