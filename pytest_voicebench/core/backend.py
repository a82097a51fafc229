"""The seam between the conversation loop and every kind of agent. Private to this package."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.messages import Message, Tool, ToolResult
from pytest_voicebench.core.transcript import Response


@dataclass(frozen=True, slots=True, kw_only=True)
class Abilities:
    """What a backend can take and show, known without any I/O.

    ``prefers_text`` marks one that hears only on request. ``live`` is true where it can hold a
    real-time call, ``live_only`` where it can do nothing else. ``configurable`` is false where
    instructions, tools and history cannot be sent. ``concurrency`` is the most conversations
    that it can serve at once.
    """

    reads: bool = True
    hears: bool = True
    speaks: bool = True
    prefers_text: bool = False
    shows_calls: bool = True
    shows_words: bool = True
    configurable: bool = True
    live: bool = False
    live_only: bool = False
    concurrency: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """All that an agent is told before a conversation: never what is expected of it.

    ``speak`` asks for replies in sound; ``transcribe`` for a transcript of what it hears.
    """

    instructions: str | None = None
    tools: tuple[Tool, ...] = ()
    history: tuple[Message, ...] = ()
    language: str = "en"
    vars: Mapping[str, str] = field(default_factory=dict)
    speak: bool = False
    transcribe: bool = False


class Session(Protocol):
    """One conversation, turn by turn. A method returns a completed response or raises RunError."""

    async def say(self, utterance: str | Clip | None) -> Response:
        """Send text or a clip at any rate; with ``None`` the agent speaks first."""

    async def send_results(self, results: Sequence[ToolResult]) -> Response:
        """Answer every call of the last response."""


class Backend(Protocol):
    """An agent. Building one is cheap: no heavy import, key, model or socket."""

    @property
    def abilities(self) -> Abilities: ...

    @property
    def model(self) -> str | None:
        """The model's name, for prices and for a score's method."""

    def check(self) -> None:
        """Raise ``InputError`` for a missing extra, key or file. Uses no network."""

    async def prepare(self) -> None:
        """Download and load what is needed, once, outside any conversation's deadline."""

    def open(self, setup: Setup) -> AbstractAsyncContextManager[Session]: ...

    async def aclose(self) -> None: ...


@runtime_checkable
class Transcribing(Protocol):
    """A backend with a speech-to-text part, which only a run that speaks to it needs."""

    def check_ear(self) -> None: ...

    async def prepare_ear(self) -> None: ...
