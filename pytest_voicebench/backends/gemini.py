"""Gemini Live, turn by turn."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from importlib import import_module

from pytest_voicebench.core.backend import Abilities, Session, Setup
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.errors import RunError
from pytest_voicebench.core.line import Line
from pytest_voicebench.core.messages import ToolResult
from pytest_voicebench.core.transcript import Response
from pytest_voicebench.wire import gemini_requests as requests
from pytest_voicebench.wire.chat import OPENING_CUE
from pytest_voicebench.wire.events import Finished, Sound
from pytest_voicebench.wire.faults import billed
from pytest_voicebench.wire.gemini_link import GeminiLink, connect, gemini_endpoint
from pytest_voicebench.wire.spec import ServiceSpec

# A completed turn is not always the end. How long we wait for more, when it held nothing:
EMPTY_TURN_SECONDS = 10.0
# ... and when it held only one of sound and words, which travel apart:
STRAGGLER_SECONDS = 1.5
# Before we answer calls, we read on for this long: what comes then was sent without our results.
REPEAT_SECONDS = 0.02


def create(spec: ServiceSpec) -> "GeminiBackend":
    return GeminiBackend(spec)


class GeminiBackend:
    abilities = Abilities(live=True)

    def __init__(self, spec: ServiceSpec) -> None:
        self.model = spec.model
        self._spec = spec

    def check(self) -> None:
        gemini_endpoint(self._spec)

    async def prepare(self) -> None:
        import_module("websockets.asyncio.client")

    @asynccontextmanager
    async def open(self, setup: Setup) -> AsyncIterator[Session]:
        match self._spec.options:
            case {"realtimeInputConfig": {"automaticActivityDetection": {"disabled": False}}}:
                vad = True
            case _:
                vad = self._spec.turn_end == "silence"
        async with connect(self._spec, setup, vad=vad) as link:
            yield _GeminiSession(link, vad=vad)

    def dial(self, setup: Setup) -> AbstractAsyncContextManager[Line]:
        from pytest_voicebench.backends.gemini_line import dial

        return dial(self._spec, setup)

    async def aclose(self) -> None:
        """Each conversation closes its own socket."""


class _GeminiSession:
    def __init__(self, link: GeminiLink, *, vad: bool) -> None:
        self._link = link
        self._vad = vad

    async def say(self, utterance: str | Clip | None) -> Response:
        self._link.state.heard = None
        if isinstance(utterance, Clip):
            await self._speak(utterance)
        else:
            await self._link.send(
                requests.text_frame(OPENING_CUE if utterance is None else utterance)
            )
        response = await self._response(after_results=False)
        heard = self._link.state.heard
        return replace(response, heard=heard and heard.strip())

    async def send_results(self, results: Sequence[ToolResult]) -> Response:
        await self._link.until(lambda: False, REPEAT_SECONDS)
        self._link.state.answered(results)
        await self._link.send(requests.results_frame(results, self._link.state.names))
        return await self._response(after_results=True)

    async def _speak(self, clip: Clip) -> None:
        from pytest_voicebench.audio.pcm import resample

        pcm = resample(clip, requests.INPUT_RATE).pcm
        if self._vad:
            await self._link.send(*requests.audio_frames(pcm + bytes(2 * requests.INPUT_RATE)))
            await self._link.send({"realtimeInput": {"audioStreamEnd": True}})
        else:
            await self._link.send({"realtimeInput": {"activityStart": {}}})
            await self._link.send(*requests.audio_frames(pcm))
            await self._link.send({"realtimeInput": {"activityEnd": {}}})

    async def _response(self, *, after_results: bool) -> Response:
        self._link.start_clock()
        whole, cancelled = Response(), False
        patience: float | None = None
        while event := await self._link.next(patience):
            if isinstance(event, Finished):
                cancelled = event.cancelled
                part = Response(usage=event.response.usage) if cancelled else event.response
                whole = _joined(whole, part)
                if (patience := _patience(whole, cancelled, after_results)) == 0:
                    break
            elif isinstance(event, Sound) or whole.audio is None:
                patience = None  # Another turn has begun, and it will be completed.
        else:
            whole = _joined(whole, self._link.state.take())
        if cancelled:
            message = "Gemini broke off its reply, so the agent was not heard out."
            raise billed(RunError(message, cause="response_cancelled", retryable=True), whole.usage)
        if whole.audio and not (whole.text or whole.calls or whole.ended):
            message = "Gemini spoke but sent no transcript, so its words are unknown."
            raise billed(RunError(message, cause="no_transcript", retryable=True), whole.usage)
        return replace(whole, latency_ms=self._link.latency_ms)


def _patience(response: Response, cancelled: bool, after_results: bool) -> float:
    if response.calls or response.ended:
        return 0
    if cancelled or not (response.text or response.audio):
        return EMPTY_TURN_SECONDS
    # After results, bare words may be the tail of what it said before the call.
    return STRAGGLER_SECONDS if not response.text or (after_results and not response.audio) else 0


def _joined(first: Response, second: Response) -> Response:
    audio = second.audio or first.audio
    if first.audio and second.audio:
        audio = Clip(first.audio.pcm + second.audio.pcm, first.audio.rate)
    text = "\n".join(filter(None, (first.text, second.text)))
    return replace(second, text=text, audio=audio, usage=first.usage + second.usage)
