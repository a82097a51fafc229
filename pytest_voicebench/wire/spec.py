"""How a service is named: ``KIND[:MODEL][@URL]``, or a table in the settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from pytest_voicebench.core.errors import InputError, did_you_mean

Role = Literal["backend", "tts", "stt"]

KINDS: Mapping[Role, tuple[str, ...]] = {
    "backend": ("local", "realtime", "chat", "responses", "cascade", "gemini", "twilio", "python"),
    "tts": ("local", "openai", "realtime", "google", "azure", "polly"),
    "stt": ("local", "openai"),
}

_BEFORE_URL = re.compile(r"@(?=[A-Za-z][A-Za-z0-9+.-]*://)")
# The first form finds a password that holds a "/", "?" or "#" which nobody escaped.
_CREDENTIALS = re.compile(r"^([^/]*://)(?:[^/:?#@\[]*:(?!\d+[/?#])[^@]*@)?(?:[^/?#]*@)?")


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceSpec:
    """Where a service is and how to talk to it. Each field but ``name`` is a settings key.

    ``options`` go to the service unchanged. ``stt``, ``llm`` and ``tts`` are a cascade's parts.
    """

    kind: str
    name: str = ""
    model: str | None = None
    # These three can hold secrets, so they stay out of tracebacks with --showlocals.
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    api_key_env: str | None = None
    voice: str | None = None
    region: str | None = None
    dialect: Literal["ga", "beta", "xai"] | None = None
    turn_end: Literal["commit", "silence"] | None = None
    transcription_model: str | None = None
    calls_from: str | None = None
    stt: "ServiceSpec | None" = None
    llm: "ServiceSpec | None" = None
    tts: "ServiceSpec | None" = None

    @property
    def label(self) -> str:
        """The spec as it may be shown and stored: its URL has no credentials or query."""
        text = f"{self.kind}:{self.model}" if self.model else self.kind
        return f"{text}@{public_url(self.url)}" if self.url else text


def public_url(url: str) -> str:
    """Return ``url`` without the parts that may hold a secret."""
    return re.split(r"[?#]", _CREDENTIALS.sub(r"\1", url), maxsplit=1)[0]


def parse_spec(text: str, role: Role) -> ServiceSpec:
    """Read ``KIND[:MODEL][@URL]``; the result is named by its kind."""
    head, *url = _BEFORE_URL.split(text.strip(), maxsplit=1)
    kind, _, model = head.partition(":")
    spec = ServiceSpec(kind=kind, name=kind, model=model or None, url=url[0] if url else None)
    check_spec(spec, role)
    return spec


def check_spec(spec: ServiceSpec, role: Role) -> None:
    """Raise ``InputError`` for an unknown kind or an unusable URL."""
    if spec.kind not in KINDS[role]:
        raise InputError(
            f"'{spec.kind}' is not a kind of {role}.{did_you_mean(spec.kind, KINDS[role])} "
            f"Write KIND[:MODEL][@URL] with one of: {', '.join(KINDS[role])}."
        )
    if spec.url is not None:
        check_url(spec.url)
    elif spec.model and re.search(r"://|@(localhost|[\d.]+:\d|[\w.-]+:\d+/)", spec.model):
        # Taken as a model's name, it would send the samples to the vendor instead.
        raise InputError(
            f"The model of '{spec.kind}' looks like an address. Put '@' and a scheme before it, "
            f"as in {spec.kind}:MODEL@http://127.0.0.1:8765/v1 or {spec.kind}@ws://host/path."
        )


def check_url(url: str, place: str = "") -> None:
    if not is_usable_url(url):
        raise InputError(
            f"{place}'{public_url(url)}' is not a usable URL. Write it like "
            "http://127.0.0.1:8765/v1, with http, https, ws or wss."
        )


def is_usable_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        known = parts.scheme in ("http", "https", "ws", "wss")
        return known and bool(host) and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        return False
