"""Fold text so that two ways of writing the same words compare equal."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate

from pytest_voicebench.scoring import english_numbers, japanese_numbers
from pytest_voicebench.scoring.japanese_numbers import KANJI
from pytest_voicebench.speech.languages import base_language

HIRAGANA = "ぁ-ゖゝゞ"
KATAKANA = "ァ-ヺーヽヾ"
# Thai and Korean join a word to its neighbours or particles, as Japanese does.
UNSPACED = f"{KANJI}{HIRAGANA}{KATAKANA}\u0e01-\u0e4e가-힣"
UNSPACED_LANGUAGES = ("ja", "zh", "yue", "th", "lo", "km", "my", "bo")
MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip

_PUNCTUATION = str.maketrans("‘’ʼ“”‐‑−", "'''\"\"---")
_LETTER = rf"(?:[^\W\d_{UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])"
_TOKEN = re.compile(
    r"(?P<time>(?<![\d:])\d{1,2}:\d\d(?!\d))"
    r"|(?P<ordinal>\d+(?:st|nd|rd|th)\b)"
    r"|(?P<number>(?:(?<![^\s(は])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)*)"
    rf"|(?P<word>[{UNSPACED}]+|{_LETTER}+(?:'{_LETTER}+)*)"
    r"|(?P<stop>[^\w \t-])"
)
_SCRIPT_RUN = re.compile(rf"[{KANJI}]+|[{HIRAGANA}]+|[{KATAKANA}]+|[^{KANJI}{HIRAGANA}{KATAKANA}]+")
# はい also starts はいります and hides in ではいかが, so it counts only where it stands alone.
_YES_OR_NO = re.compile(
    rf"(?:(?<![{UNSPACED}])|(?<=答えは))(はい(?=です|でござ|そう|[^{HIRAGANA}]|$)|いいえ)"
)
_IDLE_SPACE = re.compile(r"(?<![a-z0-9]) | (?![a-z0-9])|(?<=[a-z]) (?=[0-9])|(?<=[0-9]) (?=[a-z])")


def fold(text: str) -> str:
    """Level width, case, curly quotes and runs of white space."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PUNCTUATION).casefold().split())


def comparable(text: str) -> str:
    """Fold a value, write its kanji numerals as digits and drop spaces that part no words.

    >>> comparable("７ PM") == comparable("7pm"), comparable("山田 太郎")
    (True, '山田太郎')
    """
    return _IDLE_SPACE.sub("", japanese_numbers.with_digits(fold(text)))


def is_language(language: str, *codes: str) -> bool:
    """Tell whether a tag such as ``ja-JP`` names one of the languages ``codes``."""
    return base_language(language) in codes


def tokens(text: str, language: str = "en") -> list[str]:
    """Return folded words and numbers, with each stretch of Japanese kept whole."""
    found: list[str] = []
    phrase: list[str] = []
    knows_numbers = is_language(language, "en", "ja")
    for token in _TOKEN.finditer(_prepared(text, language) + "."):
        if token.lastgroup == "stop":
            # Punctuation ends a number: "twenty, one" is not 21.
            found += english_numbers.with_digits(phrase) if knows_numbers else phrase
            phrase = []
        elif token.lastgroup == "number":
            number = token[0].replace(",", "")
            phrase.append(number.rstrip("0").rstrip(".") if number.count(".") == 1 else number)
        elif token.lastgroup == "time":
            phrase.append(re.sub(r"^0(?=\d)", "", token[0]))
        else:
            phrase.append(token[0])
    return found


def words(text: str, language: str = "en") -> list[str]:
    """Return the words of ``text``, folded and without punctuation, with numbers in digits.

    Japanese is cut where its script changes, and around はい and いいえ.

    >>> words("Seventy-seven cafés at 7:30 p.m.")
    ['77', 'cafes', 'at', '7:30', 'pm']
    >>> words("はい、二万五千円です。", "ja")
    ['はい', '25000', '円', 'です']
    """
    return [run for token in tokens(text, language) for run in _SCRIPT_RUN.findall(token)]


def spells(pieces: Sequence[str], wanted: str) -> bool:
    """Tell whether some whole, neighbouring pieces join into ``wanted``.

    >>> spells(["1", "23", "4"], "234"), spells(["1", "23", "4"], "34")
    (True, False)
    """
    joined, edges = "".join(pieces), {0, *accumulate(map(len, pieces))}
    return any(joined.startswith(wanted, at) and at + len(wanted) in edges for at in edges)


def _prepared(text: str, language: str) -> str:
    text = fold(text.replace("\n", " ; "))
    if not text.isascii():
        unaccented = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))
        text = japanese_numbers.with_digits(unicodedata.normalize("NFC", unaccented))
        text = re.sub(r"(?<!\d)(\d\d?)時半", r"\1:30 ", text)
        text = re.sub(r"(?<!\d)(\d\d?)時(\d\d?)分", lambda at: f"{at[1]}:{at[2]:0>2} ", text)
        text = re.sub(r"マイナス(?=\d)", " -", _YES_OR_NO.sub(r" \1 ", text))
    if not is_language(language, "en", "ja"):  # Elsewhere 7,5 may be a decimal.
        text = re.sub(r"(?<=\d),(?=\d\d?(?!\d))", ".", text)
    return re.sub(r"(?<![a-z])([ap])\.m\b\.?", r"\1m", text).replace("%", " percent ")
