"""JSON to and from services. What they send is checked as it is read, never trusted."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pytest_voicebench.wire.faults import malformed_error
from pytest_voicebench.wire.keys import Endpoint

Json = dict[str, Any]

# The most that one frame or HTTP body may hold: over eight minutes of speech.
MAX_MESSAGE_BYTES = 32 * 2**20


@contextmanager
def reading(endpoint: Endpoint) -> Iterator[None]:
    """Report a message of the wrong shape as the service's fault."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        raise malformed_error(endpoint, f"{type(e).__name__}: {e}") from None


def to_bytes(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message, separators=(",", ":"), default=_plain).encode()


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)


def parse_object(endpoint: Endpoint, data: str | bytes) -> Json:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        text = data if isinstance(data, str) else data.decode(errors="replace")
        raise malformed_error(endpoint, f"not a JSON object: {text}")
    return value


def as_text(value: object) -> str:
    """Return a string that may be absent. For use inside ``reading``, like the two below."""
    if value is not None and not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} in place of text")
    return value or ""


def as_list(value: object) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise TypeError(f"a {type(value).__name__} in place of a list")
    return value or []


def as_sound(value: object) -> bytes:
    """Decode base64 in either alphabet, with or without its padding."""
    return base64.urlsafe_b64decode(as_text(value) + "==")


def sound_text(sound: bytes) -> bytes:
    """Encode as base64. With the standard library, this is the dearest step of a spoken turn."""
    import pybase64

    return pybase64.b64encode(sound)


def count(source: object, *path: str) -> int:
    """Return the token count at ``path``, or 0: odd usage does not spoil a good answer."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) and 0 <= source < 2**53 else 0


def merged(base: Mapping[str, Any], options: Mapping[str, Any]) -> Json:
    """Lay a user's ``options`` over ours, table by table."""
    result = dict(base)
    for key, value in options.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result
