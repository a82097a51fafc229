"""The seam between a live call and each protocol that can carry one. Private to this package.

A line only translates: the call keeps the clock, paces the caller and plays the agent's sound.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from pytest_voicebench.core.backend import Setup
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.messages import ToolResult
from pytest_voicebench.core.transcript import Response


@dataclass(frozen=True, slots=True)
class Sound:
    """Audio to play after all that came before it."""

    clip: Clip


@dataclass(frozen=True, slots=True)
class Mark:
    """A request to be told when the sound before it has played."""

    name: str


@dataclass(frozen=True, slots=True)
class Clear:
    """The agent gives way: sound that has not played yet is dropped."""


@dataclass(frozen=True, slots=True)
class Started:
    """A response is under way, until ``Finished``."""


@dataclass(frozen=True, slots=True)
class Finished:
    """A response is over, though its sound may still play. A ``cancelled`` one is partial."""

    response: Response
    cancelled: bool = False


Event = Sound | Mark | Clear | Started | Finished


@dataclass(frozen=True, slots=True, kw_only=True)
class Patience:
    """How long the caller waits.

    Only a line that does not tell where responses end needs the first two: how long to wait for
    a greeting that no turn listens to, and how much silence ends a reply.
    """

    greeting_wait_ms: float = 2000
    end_silence_ms: float = 2000
    reply_timeout_ms: float = 10_000


class Line(Protocol):
    """One open call. A method raises ``RunError`` if the line broke.

    Lines inherit from this class, and leave alone what their protocol does not have.
    """

    caller_rate: int
    agent_rate: int
    # Whether the line sends ``Started`` and ``Finished``.
    tells_responses: bool = True
    patience: Patience = Patience()

    def events(self) -> AsyncIterator[Event]:
        """Yield what the agent sends as it arrives, and end when the agent hangs up."""

    async def send(self, frame: Clip) -> None:
        """Send the caller's next 20 ms, at ``caller_rate``."""

    async def ping(self) -> None:
        """Return only if the other end is still there."""

    async def prompt(self) -> None:
        """Have the agent speak although the caller has not."""
        return

    async def send_results(self, results: Sequence[ToolResult]) -> None:
        """Answer the calls of a finished response."""
        return

    async def played(self, mark: Mark) -> None:
        """Tell the agent that playback has reached its mark."""
        return

    async def dropped(self, seconds: float) -> None:
        """Follows each ``Clear``: the last ``seconds`` of the agent's sound were never heard."""
        return

    def take_heard(self) -> str | None:
        """Return the agent's own transcript of the caller since this was last asked."""
        return None

    def take_unfinished(self) -> Response | None:
        """Return the response so far, on a line that finishes one only when it has played."""
        return None

    async def calls_made(self) -> tuple[ToolResult, ...]:
        """Return the calls that the agent ran by itself since this was last asked."""
        return ()


class LiveBackend(Protocol):
    """What a backend adds when its abilities say ``live``."""

    def dial(self, setup: Setup) -> AbstractAsyncContextManager[Line]: ...
