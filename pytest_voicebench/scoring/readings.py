"""How Japanese text sounds, in katakana. Kanji need the ``ja`` extra."""

import functools
import re

from pytest_voicebench.scoring.text import KATAKANA, fold, spells
from pytest_voicebench.speech import open_jtalk

_TO_KATAKANA = {code: code + 0x60 for code in range(ord("ぁ"), ord("ゖ") + 1)}
_SAME_SOUND = str.maketrans("ヲヅヂ", "オズジ")
_LONG_VOWEL = re.compile(
    "(?<=[アカガサザタダナハバパマヤャラワァ])ア|(?<=[イキギシジチニヒビピミリィ])イ|"
    "(?<=[ウクグスズツヌフブプムユュルゥ])ウ|(?<=[エケゲセゼテデネヘベペメレェ])[イエ]|"
    "(?<=[オコゴソゾトドノホボポモヨョロォ])[ウオ]"
)
# Open JTalk refuses long input.
_STRETCH = re.compile(r"[^。!?]{1,400}")


def katakana(text: str) -> str:
    return text.translate(_TO_KATAKANA)


def reading(text: str) -> str:
    """Return the sound of ``text`` without punctuation: 渡辺 and 渡邊 are both ワタナベ."""
    return "".join(_word_sounds(text))


def sounds_alike(expected: str, actual: str) -> bool:
    return bool(_possible_readings(expected) & _possible_readings(actual))


def says_reading(text: str, expected: str) -> bool:
    """Tell whether whole words of ``text`` sound like ``expected``."""
    return any(spells(_word_sounds(text), wanted) for wanted in _possible_readings(expected))


def _possible_readings(text: str) -> set[str]:
    # The dictionary may take the は of a name in kana for a particle.
    as_written = katakana(fold(text)).replace(" ", "")
    is_kana = re.fullmatch(f"[{KATAKANA}]+", as_written)
    return {reading(text), _levelled(as_written) if is_kana else ""} - {""}


def _levelled(kana: str) -> str:
    return _LONG_VOWEL.sub("ー", re.sub(f"[^{KATAKANA}]", "", kana).translate(_SAME_SOUND))


@functools.lru_cache(maxsize=256)
def _word_sounds(text: str) -> tuple[str, ...]:
    printable = "".join(filter(str.isprintable, fold(text)))
    return tuple(
        _levelled(word["pron"])
        for stretch in _STRETCH.findall(printable)
        if re.search(r"\w", stretch)
        for word in open_jtalk.call("run_frontend", stretch)
    )
