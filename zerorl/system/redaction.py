"""Keep keys out of stored text. An error message or a line of a log may quote one, and run folders get shared."""

import os
import re
from collections.abc import Iterable
from typing import Any

SECRET_NAME = re.compile(r"(?i)(?:api|access|secret|private|[\W_]|^)(?:key|token)$|secret|passw|credential|auth|header")
SHORTEST = 8
_KNOWN_FORMS = re.compile(r"\b(?:sk-|hf_|gh[ops]_)[\w-]{16,}|(?<=Bearer )[\w.~+/=-]{8,}")
_captured: set[str] = set()


def remember_captured(strings: Iterable[str]) -> None:
    """Any word that a plug-in captured may be a key, unless it is short or could be an ordinary word."""
    words = (word for string in strings for word in re.findall(rf"\S{{{SHORTEST},}}", string))
    _captured.update(word for word in words if not re.fullmatch(r"[^\W\d_]{1,15}\W?", word))


def environment_secrets() -> list[str]:
    """The values of the variables that are named like keys. Of a list of headers, each value counts alone."""
    values = (value for name, value in os.environ.items() if SECRET_NAME.search(name))
    parts = (line.rpartition(" ")[2] for value in values for line in value.strip().splitlines())
    return [part for part in parts if len(part) >= SHORTEST and not part.startswith("/")]


def holds_key(text: str) -> bool:
    return bool(_KNOWN_FORMS.search(text)) or any(secret in text for secret in environment_secrets())


def may_be_key(text: str) -> bool:
    """Whether a captured string has a word that mixes letters and digits, a very long word, or a password."""
    words = re.findall(rf"[\w.~+/=!@#$%&*-]{{{SHORTEST},}}", text, re.ASCII)
    is_opaque = any(re.search(r"[A-Za-z]{20}|[A-Za-z].*\d|\d.*[A-Za-z]", word) for word in words)
    return is_opaque or bool(SECRET_NAME.search(text) and len(text) < 40) or bool(re.search(r"://[^/\s]+@", text))


def redact(text: str, public: str = "") -> str:
    """`text` without secrets. A captured word that occurs in `public`, such as a run's settings, is not one."""
    return redact_values(text, public)


def redact_values(value: Any, public: str = "") -> Any:
    """The same for each string in a JSON value."""
    secrets = sorted([*(word for word in _captured if word not in public), *environment_secrets()], key=len)[::-1]

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: hidden(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [hidden(inner) for inner in value]
        if not isinstance(value, str):
            return value
        for secret in secrets:
            value = value.replace(secret, "[hidden]")
        return _KNOWN_FORMS.sub("[hidden]", value)

    return hidden(value)
