"""A live call over Gemini Live. The server drops an interrupted reply by itself."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from pytest_voicebench.core.backend import Setup
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.line import Clear, Event, Finished, Line, Sound, Started
from pytest_voicebench.core.messages import ToolResult
from pytest_voicebench.core.transcript import Response
from pytest_voicebench.wire import events as told
from pytest_voicebench.wire import gemini_requests as requests
from pytest_voicebench.wire.chat import OPENING_CUE
from pytest_voicebench.wire.gemini import OUTPUT_RATE
from pytest_voicebench.wire.gemini_link import GeminiLink, connect
from pytest_voicebench.wire.spec import ServiceSpec


@asynccontextmanager
async def dial(spec: ServiceSpec, setup: Setup) -> AsyncIterator[Line]:
    async with connect(spec, setup, vad=True) as link:
        yield _GeminiLine(link)


class _GeminiLine(Line):
    caller_rate = requests.INPUT_RATE
    agent_rate = OUTPUT_RATE

    def __init__(self, link: GeminiLink) -> None:
        self._link = link
        self._state = link.state

    async def events(self) -> AsyncIterator[Event]:
        started = False
        async for event in self._link.events():
            match event:
                case told.SpeechStarted():
                    yield Clear()
                # Words can trail a completed turn, so only sound begins a response.
                case told.Sound(clip):
                    if not started:
                        started = True
                        yield Started()
                    yield Sound(clip)
                case Finished():
                    started = False
                    yield event

    async def send(self, frame: Clip) -> None:
        await self._link.send(*requests.audio_frames(frame.pcm))

    async def ping(self) -> None:
        await self._link.ping()

    async def prompt(self) -> None:
        await self._link.send(requests.text_frame(OPENING_CUE))

    async def send_results(self, results: Sequence[ToolResult]) -> None:
        self._state.answered(results)
        if wanted := [each for each in results if each.call.id not in self._state.withdrawn_calls]:
            await self._link.send(requests.results_frame(wanted, self._state.names))

    def take_unfinished(self) -> Response:
        return self._state.take()

    def take_heard(self) -> str | None:
        heard, self._state.heard = self._state.heard, None
        return heard and heard.strip()
