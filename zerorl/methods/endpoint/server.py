"""One request to an OpenAI-compatible server. The `openai` client retries it, and waits as long as it is told to."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import openai

from zerorl.extend import ZerorlError
from zerorl.extend.system import redact
from zerorl.methods.endpoint.replies import RefusedError, Reply, Request
from zerorl.methods.endpoint.spec import EndpointSpec

KEY = "OPENAI_API_KEY"
RESUMES = "The same command resumes the run, and asks only for the replies that are missing."


class NoAnswerError(ZerorlError):
    """The server is not there, or went away."""


class Server:
    def __init__(self, spec: EndpointSpec) -> None:
        self.url, self.retries, self._key = spec.url, spec.retries, os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ZerorlError(f"{KEY} holds a character that no key has. Set it again.")
        # A reply may take any time. The client would send a slow request again, and each try is paid for.
        options: dict[str, Any] = {"max_retries": spec.retries, "timeout": openai.Timeout(None, connect=30)}
        self.client = openai.OpenAI(base_url=spec.url, api_key=self._key or "none", **options)

    def models(self) -> list[str]:
        """The names that the server lists. Some servers have no list, and some keys may not read it."""
        with self._explaining():
            try:
                return [model.id for model in self.client.with_options(max_retries=1, timeout=30).models.list()]
            except (openai.NotFoundError, openai.PermissionDeniedError):
                return []

    def chat(self, request: Request) -> Reply:
        """Thinking that the server has set apart is put back in its tags."""
        with self._explaining():
            answer: Any = self.client.post("/chat/completions", body=request.body, cast_to=object)
            choice, usage = answer["choices"][0], answer.get("usage")
            message, truncated = choice["message"], choice.get("finish_reason") == "length"
            text = message.get("content") or message.get("refusal") or ""
            if thinking := message.get("reasoning_content") or message.get("reasoning"):
                text = f"<think>{thinking}" + (f"</think>{text}" if text or not truncated else "")
            if not usage:
                raise ZerorlError(f"{self.url} does not say how many tokens a reply took, so no budget can be kept.")
            return Reply(text, truncated, usage["prompt_tokens"], usage["completion_tokens"])

    def complete(self, request: Request, stops: tuple[str, ...], count: Callable[[str], int]) -> Reply:
        """The reply is streamed, and the connection is closed at the first stop string.

        A server would cut that string off without saying which it was, and a tool's call or a search's step must know.
        """
        with self._explaining():
            for _ in range(self.retries + 1):
                if streamed := self._stream(request, stops):
                    text, truncated = streamed
                    return Reply(text, truncated, request.prompt_tokens, request.limit if truncated else count(text))
        raise NoAnswerError(f"{self.url} keeps breaking off in the middle of a reply. {RESUMES}")

    def _stream(self, request: Request, stops: tuple[str, ...]) -> tuple[str, bool] | None:
        """The text and whether the limit cut it, or None if the stream broke off."""
        text, body = "", request.body | {"stream": True}
        stream: Any = openai.Stream[object]
        with self.client.post("/completions", body=body, cast_to=object, stream=True, stream_cls=stream) as chunks:
            try:
                for choice in (choice for chunk in chunks for choice in chunk.get("choices") or ()):
                    text += choice.get("text") or ""
                    if any(stop in text for stop in stops):
                        return text, False
                    if reason := choice.get("finish_reason"):
                        return text, reason == "length"
            except openai.APIConnectionError:
                pass
        return None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """An error is stored in the run folder, so it must not hold the key, which a server may quote."""
        try:
            yield
        except openai.APIConnectionError:
            raise NoAnswerError(
                f"No server answers at {self.url}. Start it, or correct the address.\n{RESUMES}"
            ) from None
        except openai.AuthenticationError:
            raise ZerorlError(f"{self.url} {f'refuses the key in {KEY}' if self._key else f'needs {KEY}'}.") from None
        except openai.APIError as error:
            said = " ".join(redact(error.message.replace(self._key, "[key]") if self._key else error.message).split())[
                :300
            ]
            if getattr(error, "status_code", 0) in (400, 413, 422):
                raise RefusedError(f"{self.url} failed: {said}") from None
            advice = {
                404: "Check the address, which usually ends in /v1, and endpoint.model and endpoint.api.",
                429: f"Lower endpoint.concurrency, or raise endpoint.retries. {RESUMES}",
            }.get(getattr(error, "status_code", 0), RESUMES)
            raise ZerorlError(f"{self.url} failed: {said}\n{advice}") from None
        except (AttributeError, TypeError, LookupError, ValueError):  # The client does not check what it is given.
            raise ZerorlError(f"{self.url} does not answer as OpenAI's API does. It usually ends in /v1.") from None
