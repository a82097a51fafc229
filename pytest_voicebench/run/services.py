"""What all conversations of a run share: speech, the judge, throttles and the ledger."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

from pytest_voicebench.core.backend import Transcribing
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.errors import RunError
from pytest_voicebench.core.transcript import Usage
from pytest_voicebench.run.asking import TextModel, check_variables
from pytest_voicebench.run.budget import Ledger, cost
from pytest_voicebench.run.chores import Chores
from pytest_voicebench.run.deadline import deadline, off_the_clock
from pytest_voicebench.run.judging import Judge
from pytest_voicebench.run.once import Once
from pytest_voicebench.run.prices import Price, price_of
from pytest_voicebench.run.settings import Settings
from pytest_voicebench.run.targets import Target, portable
from pytest_voicebench.run.throttle import Throttle, final
from pytest_voicebench.scoring.text import words
from pytest_voicebench.speech.listener import Listener
from pytest_voicebench.speech.speaker import Speaker
from pytest_voicebench.wire.keys import remember_secrets
from pytest_voicebench.wire.realtime_requests import transcriber_of
from pytest_voicebench.wire.spec import ServiceSpec

T = TypeVar("T")

DEFAULT_TIMEOUT_SECONDS = 180
# A model on this machine's CPU is slow, not stalled.
LOCAL_TIMEOUT_SECONDS = 600
_LOCAL = ServiceSpec(kind="local", name="local")


class Services:
    """Building this calls nothing, and each part is set up only when it is first used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.ledger = Ledger(settings.budget)
        self.chores = Chores()
        self.tts = settings.service(settings.tts, "tts")
        self.stt = settings.service(settings.stt, "stt") if settings.stt else None
        self.judge = (
            self._judge(settings.service(settings.judge, "backend")) if settings.judge else None
        )
        # A gateway may echo one service's key in another's reply, before the first is ever used.
        judge = self.judge.model.spec if self.judge else None
        for spec in filter(None, (self.tts, self.stt, judge)):
            remember_secrets("", spec.headers, os.environ.get(spec.api_key_env or "", "").strip())
        self._throttles: dict[str, Throttle] = {}
        self._prepared: dict[object, Once] = {}
        self._targets: dict[str, Target] = {}
        self._parts: dict[Target, list[tuple[ServiceSpec, str | None]]] = {}

    @cached_property
    def speaker(self) -> Speaker:
        return Speaker(self.tts, self._meter(self.tts, lambda: self.speaker.model), words=words)

    @cached_property
    def portable_speaker(self) -> Speaker:
        """Never speaks. Its recipes are the same on any machine, as a recording's must be."""
        return Speaker(portable(self.tts))

    @cached_property
    def listener(self) -> Listener:
        assert self.stt is not None
        return Listener(self.stt, self._meter(self.stt, lambda: self.listener.model))

    def throttle(self, name: str, most: int | None = None) -> Throttle:
        if name not in self._throttles:
            concurrency = min(self.settings.concurrency, most or self.settings.concurrency)
            self._throttles[name] = Throttle(concurrency, self.settings.retries)
        return self._throttles[name]

    def throttle_of(self, target: Target) -> Throttle:
        return self.throttle(f"backend {target.name}", target.backend.abilities.concurrency)

    def timeout(self, spec: ServiceSpec) -> float:
        usual = LOCAL_TIMEOUT_SECONDS if spec.kind == "local" else DEFAULT_TIMEOUT_SECONDS
        return self.settings.timeout or usual

    async def prepare(self, target: Target, *, by_voice: bool) -> None:
        async def prepare() -> None:
            check_target(target, by_voice=by_voice)
            backend = target.backend
            parts = [self._prepared.setdefault(("backend", target.name), Once(backend.prepare))()]
            if by_voice and isinstance(backend, Transcribing):
                parts.append(backend.prepare_ear())
            jobs = [asyncio.ensure_future(part) for part in parts]
            try:
                await asyncio.gather(*jobs)
            finally:
                for job in jobs:
                    job.cancel()

        self._targets[target.name] = target
        await self._prepared.setdefault(("backend", target.name, by_voice), Once(prepare))()

    async def prepare_voice(self, language: str, voice: str | None) -> None:
        prepare = partial(self.speaker.prepare, language, voice)
        await self._prepared.setdefault(("voice", language, voice), Once(prepare))()

    async def prepare_listener(self) -> None:
        await self._prepared.setdefault("listener", Once(self.listener.prepare))()

    async def speak(self, text: str, language: str, voice: str | None) -> Clip:
        if clip := self.speaker.stored(text, language, voice):
            return clip
        await self.prepare_voice(language, voice)
        self.ledger.check()
        return await self._speech(self.tts, partial(self.speaker.speak, text, language, voice))

    async def transcribe(self, clip: Clip, language: str) -> str:
        assert self.stt is not None
        with off_the_clock():
            await self.prepare_listener()
            return await self._speech(self.stt, partial(self.listener.transcribe, clip, language))

    def price(self, spec: ServiceSpec, model: str | None) -> Price | None:
        return price_of(spec, model, self.settings.prices)

    def parts(self, target: Target) -> list[tuple[ServiceSpec, str | None]]:
        """List the services behind a backend with their models: text, then STT and TTS."""
        spec = target.spec
        if spec.kind != "cascade":
            return [(spec, target.backend.model)]
        if target not in self._parts:
            llm, stt, tts = spec.llm or spec, spec.stt or _LOCAL, spec.tts or _LOCAL
            models = llm.model, Listener(stt).model, Speaker(tts).model
            self._parts[target] = list(zip((llm, stt, tts), models, strict=True))
        return self._parts[target]

    def charge_response(self, target: Target, usage: Usage) -> None:
        if target.cost_per_minute is not None:
            return
        prices = [self.price(*part) for part in self.parts(target)]
        shares = [usage]
        if len(prices) > 1:
            shares = [replace(usage, seconds=0, characters=0), Usage(seconds=usage.seconds)]
            shares.append(Usage(characters=usage.characters))
        for number, (price, share) in enumerate(zip(prices, shares, strict=True)):
            if number == 0 or share != Usage():
                self.ledger.charge(cost(price, share))

    def charge_transcription(self, target: Target, seconds: float) -> None:
        """Pay for transcribing the caller, which no response's usage holds."""
        if transcriber := self.transcriber(target):
            self.ledger.charge(cost(self.price(*transcriber), Usage(seconds=seconds)))

    def transcriber(self, target: Target) -> tuple[ServiceSpec, str] | None:
        """Return the model that transcribes the caller for a Realtime service, if it has a fee."""
        spec = target.spec
        if spec.kind != "realtime" or target.cost_per_minute is not None:
            return None
        # A service that is free, or priced by the minute, has no fee apart.
        if not ((own := self.price(spec, target.backend.model)) and own.counts_tokens):
            return None
        model = transcriber_of(spec, spec.dialect or "ga")
        return replace(spec, name="", model=model), model

    async def aclose(self) -> None:
        closing = [target.backend.aclose() for target in self._targets.values()]
        closing += [
            vars(self)[name].aclose() for name in ("speaker", "listener") if name in vars(self)
        ]
        closing += [self.judge.model.aclose()] if self.judge else []
        await asyncio.gather(*closing, return_exceptions=True)

    def _judge(self, spec: ServiceSpec) -> Judge:
        model = TextModel(
            spec,
            self.settings.retries,
            concurrency=self.settings.concurrency,
            timeout=self.timeout(spec),
            on_usage=self._meter(spec, lambda: spec.model),
        )
        return Judge(model, self.settings.retries)

    def _meter(self, spec: ServiceSpec, model: Callable[[], str | None]) -> Callable[[Usage], None]:
        return lambda usage: self.ledger.charge(cost(self.price(spec, model()), usage))

    async def _speech(self, spec: ServiceSpec, request: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            # A local model queues its work, and the queue is no sign of a stall.
            seconds = LOCAL_TIMEOUT_SECONDS if spec.kind == "local" else self.timeout(spec)
            async with deadline(seconds, spec.label):
                return await request()

        try:
            return await self.throttle(f"{'tts' if spec is self.tts else 'stt'} {spec.label}").run(
                attempt
            )
        except RunError as error:
            raise final(error, "speech") from None


def check_target(target: Target, *, by_voice: bool) -> None:
    """Raise ``InputError`` for a missing variable, key, extra or file."""
    for spec in (target.spec, target.spec.stt, target.spec.llm, target.spec.tts):
        if spec is not None:
            check_variables(spec)
    target.backend.check()
    if by_voice and isinstance(target.backend, Transcribing):
        target.backend.check_ear()
