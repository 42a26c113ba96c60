"""Lists of chat messages, in OpenAI's form (`role`, `content`) or in ShareGPT's (`from`, `value`)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


class Message(NamedTuple):
    role: str
    text: str
    has_media: bool
    """Whether it also held something that is not text, such as an image."""


def is_conversation(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and bool(value)
        and all(isinstance(message, dict) and not {"role", "from"}.isdisjoint(message) for message in value)
        and not {"content", "value"}.isdisjoint(value[0])
    )


def read_message(message: Mapping[str, Any], usual_role: str = "user") -> Message:
    """The content may be text, or a list of parts such as `{"type": "text", "text": ...}`."""
    role = str(message.get("role") or message.get("from") or usual_role).strip().lower()
    content = next((message[key] for key in ("content", "value", "text") if message.get(key) is not None), "")
    content = content.tolist() if hasattr(content, "tolist") else content
    texts = [_part_text(part) for part in (content if isinstance(content, list) else [content])]
    return Message(_ROLES.get(role, role), "\n".join(text for text in texts if text is not None), None in texts)


def as_context(earlier: Sequence[Message]) -> str:
    """What comes before the last user message, as the text that goes before it in a question."""
    earlier = [message for message in earlier if message.text.strip()]
    is_dialogue = any(message.role not in ("system", "user") for message in earlier)
    labels = [f"{m.role.title()}: " if is_dialogue and m.role != "system" else "" for m in earlier]
    said = "".join(f"{label}{m.text.strip()}\n\n" for label, m in zip(labels, earlier, strict=True))
    return said + "User: " * is_dialogue


def _part_text(part: Any) -> str | None:
    if not isinstance(part, dict):
        return str(part)
    return f"<think>{part['thinking']}</think>" if part.get("thinking") else part.get("text")
