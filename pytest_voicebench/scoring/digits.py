"""Find a string of digits, such as a phone number, however it was written or read out."""

import re

from pytest_voicebench.scoring.english_numbers import SMALL, TENS
from pytest_voicebench.scoring.japanese_numbers import KANJI_DIGITS
from pytest_voicebench.scoring.readings import katakana
from pytest_voicebench.scoring.text import fold, spells

_KANA = {
    kana: str(digit)
    for digit, names in enumerate(
        [
            "ゼロ レイ レー マル",
            "イチ",
            "ニー ニイ ニ",
            "サン",
            "ヨン",
            "ゴー ゴウ ゴ",
            "ロク",
            "ナナ シチ",
            "ハチ",
            "キュウ キュー",
        ]
    )
    for kana in names.split()
}
_KANA_DIGIT = "|".join(_KANA)
# A single に or さん is a particle or a title.
_KANA_RUN = re.compile(rf"(?:{_KANA_DIGIT})(?:[ ,、・ノ-]*(?:{_KANA_DIGIT}))+")
_REPEATS = {"double": 2, "triple": 3}
_JOINERS = {"-", "–", "ー", "(", ")", "/", "・", "ノ", "dash", "hyphen"}
_PAUSES = {",", "、", ".", "。", "—"}


def only_digits(text: str) -> str:
    """Return every digit in ``text``, in order.

    >>> only_digits("oh nine oh, double five, twenty-one")
    '0905521'
    """
    return "".join(group for run in _runs(text) for group in run)


def says_digits(text: str, digits: str) -> bool:
    """Tell whether ``text`` holds ``digits`` with no further digit in the same breath."""
    return any(spells(run, digits) for run in _runs(text.replace("\n", ", ")))


def _runs(text: str) -> list[list[str]]:
    """Return each unbroken run of digits, cut into groups where the speaker pauses."""
    text = _KANA_RUN.sub(_kana_digits, katakana(fold(text))).translate(KANJI_DIGITS)
    parts = re.findall(r"[0-9]+|[a-z]+|\S", re.sub(r"(?<=\w)[-.](?=[a-z0-9])", " ", text))
    runs = [[""]]
    for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
        digits = _spoken_digits(before, part, after)
        if digits is not None:
            runs[-1][-1] += digits * _REPEATS.get(before, 1)
        elif part in _PAUSES:
            runs[-1].append("")
        elif part not in _JOINERS and part not in _REPEATS and runs[-1] != [""]:
            runs.append([""])
    return runs


def _kana_digits(found: re.Match[str]) -> str:
    # A last に may be the particle, so it gets a group of its own.
    return re.sub(_KANA_DIGIT, lambda kana: _KANA[kana[0]], re.sub("ニ$", ",ニ", found[0]))


def _spoken_digits(before: str, part: str, after: str) -> str | None:
    if part.isascii() and part.isdigit():
        return part
    if part in SMALL:
        return str(SMALL[part])
    if part in TENS:
        return str(TENS[part] // 10 if 0 < SMALL.get(after, 0) < 10 else TENS[part])
    if part in ("oh", "o"):
        beside = (before, after)
        is_digit = any(
            word in SMALL or word in _REPEATS or word in ("oh", "o") or word.isdigit()
            for word in beside
        )
        return "0" if is_digit else None
    return {"hundred": "00", "thousand": "000"}.get(part)
