"""One open Media Stream to a phone bot, and the tool calls that the bot reports beside it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import lru_cache

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from pytest_voicebench.audio.mulaw import PHONE_RATE, decode_mulaw, encode_mulaw
from pytest_voicebench.backends.python import call_function, load_callable, read_call
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.errors import RunError
from pytest_voicebench.core.line import Event, Line, Mark, Patience, Sound
from pytest_voicebench.core.messages import ToolCall, ToolResult
from pytest_voicebench.wire.faults import close_error, connection_error
from pytest_voicebench.wire.keys import Endpoint, redact
from pytest_voicebench.wire.shapes import Json, parse_object, to_bytes
from pytest_voicebench.wire.sockets import ping
from pytest_voicebench.wire.twilio import MediaStream

# A normal close, and one without a code. 1001 is a server that is going down.
_HANG_UPS = (1000, 1005)
# Most of the caller's frames are the same silence.
_encode_frame = lru_cache(maxsize=4)(encode_mulaw)


class CallLog:
    """Asks a user's function for all the calls that the bot has made in one phone call."""

    def __init__(self, reference: str, call_sid: str) -> None:
        self._reference = reference
        self._function = load_callable(reference)
        self._call_sid = call_sid
        self._seen: list[ToolCall] = []

    async def take_new(self) -> tuple[ToolResult, ...]:
        try:
            listed = await call_function(self._function, self._call_sid)
        except Exception as error:
            raise self._fault(f"raised {type(error).__name__}: {error}") from error
        if not isinstance(listed, list | tuple):
            raise self._fault(f"returned a {type(listed).__name__}; return a list of calls")
        made = [self._read(each) for each in listed]
        calls, known = [each.call for each in made], len(self._seen)
        if calls[:known] != self._seen:
            raise self._fault("left out a call that it had listed; list all of them, oldest first")
        self._seen = calls
        return tuple(made[known:])

    def _read(self, entry: object) -> ToolResult:
        try:
            call = read_call(entry)
        except ValueError as problem:
            raise self._fault(f"listed {problem}") from None
        return ToolResult(call, entry.get("result") if isinstance(entry, Mapping) else None)

    def _fault(self, problem: str) -> RunError:
        message = f"calls_from ({self._reference}) {redact(problem)[:500]}."
        return RunError(message, cause="calls_from_failed")


class TwilioLine(Line):
    caller_rate = agent_rate = PHONE_RATE
    tells_responses = False

    def __init__(
        self,
        connection: ClientConnection,
        endpoint: Endpoint,
        stream: MediaStream,
        patience: Patience,
        log: CallLog | None,
    ) -> None:
        self.patience = patience
        self._connection = connection
        self._endpoint = endpoint
        self._stream = stream
        self._log = log

    async def start(self, parameters: Mapping[str, str]) -> None:
        for frame in self._stream.opening(parameters):
            await self._send(frame)

    async def hang_up(self) -> None:
        """Say ``stop`` even after a fault, so that the bot frees what the call holds."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._send(self._stream.stop())
                    await self._connection.close()
        finally:
            self._connection.transport.abort()

    async def events(self) -> AsyncIterator[Event]:
        try:
            while True:
                frame = parse_object(self._endpoint, await self._connection.recv())
                event = self._stream.receive(frame)
                if not isinstance(event, bytes):
                    yield event
                elif event:
                    yield Sound(decode_mulaw(event))
        except ConnectionClosed as closed:
            if closed.rcvd is None:
                raise connection_error(self._endpoint, closed) from None
            if closed.rcvd.code not in _HANG_UPS:
                raise close_error(self._endpoint, closed.rcvd.code, closed.rcvd.reason) from None

    async def send(self, frame: Clip) -> None:
        await self._send(self._stream.media(_encode_frame(frame)))

    async def ping(self) -> None:
        await ping(self._connection, self._endpoint)

    async def played(self, mark: Mark) -> None:
        await self._send(self._stream.mark(mark))

    async def calls_made(self) -> tuple[ToolResult, ...]:
        return await self._log.take_new() if self._log else ()

    async def _send(self, frame: Json) -> None:
        # A closed socket shows in ``events``, which can tell a hang-up from a fault.
        with suppress(ConnectionClosed):
            await self._connection.send(to_bytes(frame), text=True)
