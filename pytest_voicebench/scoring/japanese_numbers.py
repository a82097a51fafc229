"""Turn Japanese numerals into digits, leaving alone the words that merely contain one."""

import re
from decimal import Decimal

from pytest_voicebench.scoring.english_numbers import decimal_text

KANJI = "一-鿿㐀-䶿々〆〇"
KANJI_DIGITS = str.maketrans("〇零一二三四五六七八九", "00123456789")

_UNITS = {"十": 10, "百": 100, "千": 1000}
_MYRIADS = {"万": 10**4, "億": 10**8, "兆": 10**12}
_NUMERAL = "〇零一二三四五六七八九十百千"
_COUNTERS = "時分秒日月年週人名個円本枚匹頭羽台冊回階度歳才件泊席室番号杯点種組部軒着足便倍割品箱袋位桁歩丁箇問色曲脚"  # noqa: E501
_NOT_NUMBERS = (
    "万が一|万一|唯一|同一|統一|均一|一番(?![線目])|一部|もう一度|一時的|一人一人|十分(?=な)|"
    "六本木|四日市|三軒茶屋|五十嵐|八百屋|九十九里|二十歳|千歳"
)
_NUMBER = re.compile(
    rf"(?P<word>{_NOT_NUMBERS})|"
    rf"(?:[0-9]{{1,3}}(?:,[0-9]{{3}})+|[0-9]+(?:\.[0-9]+)?|[{_NUMERAL}])"
    rf"(?:(?<=[万億兆])[0-9],[0-9]{{3}}|[0-9{_NUMERAL}万億兆])*"
    rf"(?:点[〇零一二三四五六七八九]+(?![{_NUMERAL}]))?"
)
_NATIVE = {
    "ひとつ": "1つ",
    "ふたつ": "2つ",
    "みっつ": "3つ",
    "よっつ": "4つ",
    "いつつ": "5つ",
    "むっつ": "6つ",
    "ななつ": "7つ",
    "やっつ": "8つ",
    "ここのつ": "9つ",
    "ひとり": "1人",
    "ふたり": "2人",
}
_NATIVE_COUNT = re.compile(rf"(?!(?<=[{KANJI}])いつつ)(?:{'|'.join(_NATIVE)})")
_IS_KANJI = re.compile(f"[{KANJI}]")
_LONGEST = 24


def with_digits(text: str) -> str:
    """Rewrite the numerals in NFKC text.

    >>> with_digits("千葉で二万五千円、1.5億、〇九〇")
    '千葉で25000円、150000000、090'
    """
    if text.isascii():
        return text
    return _NUMBER.sub(_rewrite, _NATIVE_COUNT.sub(lambda found: _NATIVE[found[0]], text))


def _rewrite(found: re.Match[str]) -> str:
    numeral = found[0]
    if found["word"] or numeral.isascii() or len(numeral) > _LONGEST:
        return numeral
    following = found.string[found.end() : found.end() + 1]
    if len(numeral) == 1 and _IS_KANJI.match(following) and following not in _COUNTERS:
        return numeral
    whole, _, fraction = numeral.replace(",", "").translate(KANJI_DIGITS).partition("点")
    if not whole.isdigit():
        whole = decimal_text(_value(whole))
    return f"{whole}.{fraction}" if fraction else whole


def _value(numeral: str) -> Decimal:
    total = section = Decimal(0)
    for digits, unit in re.findall(r"([0-9.]*)([十百千万億兆]?)", numeral):
        if unit in _UNITS:
            section += Decimal(digits or 1) * _UNITS[unit]
        else:
            section += Decimal(digits or 0)
        if unit in _MYRIADS:
            total, section = total + section * _MYRIADS[unit], Decimal(0)
    return total + section
