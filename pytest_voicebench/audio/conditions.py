"""Acoustic conditions as users write them, such as ``phone,noise:10``."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_voicebench.audio.decode import read_opening
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.errors import InputError, did_you_mean
from pytest_voicebench.core.files import digest, from_home

# Raise this when a condition comes to sound different, so that recordings notice.
_VERSION = 1
_KINDS = ("clean", "phone", "noise", "speed", "rate")
_FORMS = "phone, noise:10, noise:10:cafe.wav, speed:1.2 or rate:16000, joined by commas"


@dataclass(frozen=True, slots=True, kw_only=True)
class Noise:
    """Noise ``snr_db`` below the speech: the user's ``recording``, or else pink noise."""

    snr_db: float
    file_name: str | None = None
    recording: Clip | None = None
    recording_digest: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Condition:
    """What happens to the caller's speech on its way to the agent. The default is nothing."""

    phone: bool = False
    noise: Noise | None = field(default=None, repr=False)
    speed: float = 1
    rate: int | None = None

    @property
    def name(self) -> str:
        """One spelling for each condition, whatever order it was written in."""
        parts = ["phone"] if self.phone else []
        if self.noise:
            file = f":{self.noise.file_name}" if self.noise.file_name else ""
            parts.append(f"noise:{self.noise.snr_db:g}{file}")
        if self.speed != 1:
            parts.append(f"speed:{self.speed:g}")
        if self.rate:
            parts.append(f"rate:{self.rate}")
        return ",".join(parts) or "clean"

    @property
    def recipe(self) -> str:
        """Changes whenever ``apply`` would give other sound."""
        return digest([_VERSION, self.name, self.noise and self.noise.recording_digest])

    def apply(self, clip: Clip, seed: str) -> Clip:
        """Return the clip as the agent gets it; one ``seed`` always gives the same noise."""
        if self.name == "clean" or not clip.pcm:
            return clip
        from pytest_voicebench.audio import effects
        from pytest_voicebench.audio.mulaw import decode_mulaw, encode_mulaw

        if self.speed != 1:
            clip = effects.change_speed(clip, self.speed)
        clip = self._band_limited(clip)
        if self.noise:
            # Mixed after the band limit, so that the stated ratio is the one the agent hears.
            noise = effects.noise_for(clip, self.noise.recording, seed)
            clip = effects.mix(clip, self._band_limited(noise), self.noise.snr_db)
        return decode_mulaw(encode_mulaw(clip)) if self.phone else clip

    def _band_limited(self, clip: Clip) -> Clip:
        from pytest_voicebench.audio.effects import phone_band
        from pytest_voicebench.audio.pcm import resample

        if self.rate and self.rate < clip.rate:
            clip = resample(clip, self.rate)
        return phone_band(clip) if self.phone else clip


def parse_condition(text: str, base: Path) -> Condition:
    """Read one condition, whose parts are joined by commas; a noise file is under ``base``."""
    parts: dict[str, Any] = {}
    for part in filter(None, map(str.strip, text.split(","))):
        kind, _, value = map(str.strip, part.partition(":"))
        kind = kind.lower()
        if kind in parts:
            raise InputError(f"The condition '{text}' has '{kind}' twice. Keep one of them.")
        match kind, value:
            case "clean", "":
                pass
            case "phone", "":
                parts[kind] = True
            case "noise", _:
                parts[kind] = _parse_noise(value, base)
            case "speed", _:
                parts[kind] = _number(value.removesuffix("x"), 0.5, 2, "speed:1.2", "a factor")
            case "rate", _:
                parts[kind] = round(_number(value, 4000, 48000, "rate:16000", "a rate in Hz"))
            case _:
                hint = did_you_mean(kind, _KINDS)
                raise InputError(f"'{part}' is not a condition.{hint} Write {_FORMS}.")
    return Condition(**parts)


def _parse_noise(value: str, base: Path) -> Noise:
    level, _, name = map(str.strip, value.partition(":"))
    example = "noise:10 or noise:10:cafe.wav"
    snr_db = _number(level.lower().removesuffix("db"), -20, 60, example, "a ratio in dB")
    if not name:
        return Noise(snr_db=snr_db)
    file = base / from_home(name)
    recording = read_opening(file)
    if not recording.pcm.strip(b"\0"):
        raise InputError(f"The noise file {file} is silent. Name one with sound in it.")
    return Noise(
        snr_db=snr_db,
        file_name=file.name,
        recording=recording,
        recording_digest=digest([digest(recording.pcm), recording.rate]),
    )


def _number(text: str, least: float, most: float, example: str, meaning: str) -> float:
    try:
        if least <= float(text) <= most:
            return float(text) + 0.0  # Makes -0 into 0.
    except ValueError:
        pass
    raise InputError(
        f"A condition such as {example} needs {meaning} from {least:g} to {most:g}, not '{text}'."
    )
