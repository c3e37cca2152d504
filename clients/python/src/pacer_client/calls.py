"""What goes with a call that an official SDK makes."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, Literal, NotRequired, TypedDict, TypeVar

STATUS_PREFIX = b": pacer "
STATUS_BYTES_MAX = 65536

Stream = TypeVar("Stream")


class ContextItem(TypedDict):
    id: str
    text: str
    priority: NotRequired[float]
    required: NotRequired[bool]
    format: NotRequired[Literal["text", "html"]]


class StatusEvent(TypedDict):
    stage: str
    message: str
    position: NotRequired[int]
    headers: NotRequired[dict[str, str]]


def context(items: Iterable[ContextItem], tools: Iterable[str] | None = None) -> dict[str, Any]:
    """The `extra_body` that has pacer pack these items, and offer only these tools."""
    return {"pacer": {"context": list(items)} | ({} if tools is None else {"tools": list(tools)})}


def on_status(stream: Stream, listener: Callable[[StatusEvent], object]) -> Stream:
    """Tells `listener` of each status event while `stream` is read, and returns that same stream.

    It is one of either SDK's, sync or async, and has not been read yet. The SDKs skip comments,
    so this looks at the bytes on their way there.
    """
    response = stream.response  # type: ignore[attr-defined]
    read, read_async = response.iter_bytes, response.aiter_bytes
    unfinished = b""

    def look_at(piece: bytes) -> bytes:
        nonlocal unfinished
        *lines, rest = (unfinished + piece).split(b"\n")
        unfinished = rest[:STATUS_BYTES_MAX]
        for line in lines:
            if line.startswith(STATUS_PREFIX):
                listener(json.loads(line.removeprefix(STATUS_PREFIX)))
        return piece

    def iter_bytes(*arguments: Any, **named: Any) -> Iterator[bytes]:
        return map(look_at, read(*arguments, **named))

    async def aiter_bytes(*arguments: Any, **named: Any) -> AsyncIterator[bytes]:
        async for piece in read_async(*arguments, **named):
            yield look_at(piece)

    response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
    return stream
