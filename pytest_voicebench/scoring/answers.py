"""Find an expected answer in a reply."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from pytest_voicebench.scoring.digits import only_digits, says_digits
from pytest_voicebench.scoring.english_numbers import decimal_text
from pytest_voicebench.scoring.japanese_numbers import KANJI
from pytest_voicebench.scoring.matchers import as_number, finds_pattern, is_near
from pytest_voicebench.scoring.readings import says_reading
from pytest_voicebench.scoring.text import KATAKANA, MONTHS, UNSPACED, fold, is_language, tokens

_SYNONYMS = {"はい": "yes", "ええ": "yes", "いいえ": "no", "いえ": "no"}
_MONTHS = "|".join(MONTHS)
# "8 January", but not "2 may come", "at 7:30 January 8" or "for 2 January 18th".
_DAY_FIRST = re.compile(
    rf"(?<!\d[:.])\b(\d\d?) (?!(?-i:may)\b)({_MONTHS})\b"
    r"(?! \d\d?(?:st|nd|rd|th)?\b(?![:.]\d| [ap]\.?m\b))",
    re.IGNORECASE,
)
# Languages that write a thousand as 1.000, or with a space that does not break.
_GROUP_WITH_POINTS = "ca cs da de el es fi fr hr hu id it nb nl no pl pt ro ru sv tr uk vi"
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[.\u00a0\u202f]\d{3})+(?!\.?\d)")
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f](?=\d{3}(?!\d))")
_ISO_DATE = re.compile("([0-9]{4})-(0[1-9]|1[0-2])-([0-9]{2})")
_BEFORE_THE_HOUR = re.compile(
    r"(?<= )(?:a )?(?:(half|quarter|[0-5]?[05]) (?:minutes )?past|quarter to) (1[0-2]|[1-9]) "
)
_DOLLARS_AND_CENTS = re.compile(
    r"(?<= )([0-9]+) ((?:dollar|euro|pound)s?) (?:and )?([0-9]{1,2}) (?:cents?|pence) "
)
# A kanji that closes a word or stands alone before one, and one that may follow a word.
_CLOSERS = "都道府県市区町村駅日時分円名様御約各計今朝夜毎"
_SUFFIXES = "様君氏色側曜県市区町駅語製"
_LONGEST_COMPOUND = 16


def says(expected: Any, reply: str, language: str = "en") -> bool:
    """Tell whether ``reply`` holds ``expected``: a matcher, or else whole words.

    >>> says(10, "We close at ten."), says("ten", "Quite often."), says("京都", "東京都です")
    (True, False, False)
    """
    return is_said(expected, [reply], language)


def is_said(expected: Any, replies: Sequence[str], language: str) -> bool:
    """Tell whether these replies between them hold ``expected``.

    >>> is_said({"$all": ["hello", {"$regex": "^Done"}]}, ["Hello.", "Done."], "en")
    True
    """
    if isinstance(expected, Mapping):
        return all(_holds(name, operand, replies, language) for name, operand in expected.items())
    reply = "\n".join(replies)
    return any(
        _has_words(*pair, language)
        for form in _spoken_forms(str(expected))
        for pair in {(form, reply), (_month_first(form), _month_first(reply))}
    )


def _month_first(text: str) -> str:
    return _DAY_FIRST.sub(r"\2 \1", text)


def _tokens(text: str, language: str) -> list[str]:
    """Keep each number whole: **-5** and .5 are not 5, and German 1.000 is not 1."""
    text = re.sub(r"(?<!\S)[*_`\"“]+(?=[-−]\d)", "", text)
    text = re.sub(r"(?<![^\s($€£])\.(?=\d)", "0.", text)
    if is_language(language, *_GROUP_WITH_POINTS.split()):
        text = _GROUPED.sub(lambda found: re.sub(r"\D", "", found[0]), text)
    return tokens(text, language)


def _spoken_forms(expected: str) -> list[str]:
    """Nobody says a date as 2027-01-08, or can see which space is in 2 500."""
    date = _ISO_DATE.fullmatch(expected)
    if date is None:
        return list({_THOUSANDS_SPACE.sub(space, expected) for space in " \u00a0"})
    year, month, day = map(int, date.groups())
    name = MONTHS[month - 1]
    return [expected, f"{name} {day} {year}", f"{day} {name} {year}", f"{year}年{month}月{day}日"]


def _holds(name: str, operand: Any, replies: Sequence[str], language: str) -> bool:
    reply = "\n".join(replies)
    match name:
        case "$any":
            return bool(reply.strip())
        case "$one_of":
            return any(is_said(choice, replies, language) for choice in operand)
        case "$all" | "$subset":
            return all(is_said(part, replies, language) for part in operand)
        case "$not":
            return not is_said(operand, replies, language)
        case "$regex":
            return any(finds_pattern(operand, each) for each in {reply, *replies})
        case "$contains" if isinstance(operand, Mapping):
            return is_said(operand, replies, language)
        case "$contains":
            return fold(str(operand)) in fold(reply)
        case "$approx":
            numbers = map(as_number, _tokens(reply, language))
            return any(number is not None and is_near(operand, number) for number in numbers)
        case "$digits":
            return says_digits(reply, only_digits(str(operand)))
    return says_reading(reply, str(operand))


def _has_words(expected: str, reply: str, language: str) -> bool:
    wanted = _levelled(expected, language).split()
    if not wanted:
        return fold(expected) in fold(reply)
    text = _levelled(reply, language)
    pattern = " ?".join(map(_pattern, wanted))
    needs_edges = not is_language(language, "zh", "yue")
    return any(
        not needs_edges or _stands_alone(text, *found.span(1))
        for found in re.finditer(f"(?=({pattern}))", text)
    )


def _levelled(text: str, language: str) -> str:
    """Write possessives, hours, prices, dates, yes and no in one way, between single spaces."""
    found = (_SYNONYMS.get(token, token.removesuffix("'s")) for token in _tokens(text, language))
    text = f" {' '.join(found)} "
    text = _BEFORE_THE_HOUR.sub(_clock_time, text)
    text = _DOLLARS_AND_CENTS.sub(_amount, text)
    text = re.sub(r"(?<= )(\d\d?) (?:o'clock |時(?!間) ?|(?=[ap]m ))", r"\1:00 ", text)
    text = re.sub(rf"(?<= )(\d\d?)(?:st|nd|rd|th) (?:of )?({_MONTHS}) ", r"\2 \1 ", text)
    return re.sub(rf"(?<= )({_MONTHS}) (?:the )?(\d\d?)(?:st|nd|rd|th) ", r"\1 \2 ", text)


def _clock_time(found: re.Match[str]) -> str:
    past, hour = found[1], int(found[2])
    if past is None:
        return f"{hour - 1 or 12}:45 "
    minutes = {"half": "30", "quarter": "15"}.get(past, past)
    return f"{hour}:{minutes:0>2} "


def _amount(found: re.Match[str]) -> str:
    return f"{decimal_text(Decimal(f'{found[1]}.{found[3]:0>2}'))} {found[2]} "


def _pattern(token: str) -> str:
    if re.match(f"[{UNSPACED}]", token):
        return " ?".join(token)
    on_the_hour = "(?::00)?" if token.isdigit() else ""
    return f"(?<= ){re.escape(token)}{on_the_hour}(?= )"


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Guess, with no dictionary, whether Japanese at this place is more than part of a word."""
    for edge in (start, end):
        if re.fullmatch(f"[{KATAKANA}]{{2}}", text[edge - 1 : edge + 1]):
            return False
    if re.match(f"[{KANJI}]", text[start]) and _continues_a_word(text, start):
        return False
    ends_in_compound = re.fullmatch(f"[{KANJI}]{{2}}", text[end - 1 : end + 1])
    return not (end - start == 1 and ends_in_compound and text[end] not in _SUFFIXES)


def _continues_a_word(text: str, start: int) -> bool:
    """Compounds are mostly pairs of kanji, so an odd one before a word belongs to it: 東|京都."""
    before = text[max(0, start - _LONGEST_COMPOUND) : start]
    without_counter = re.sub(rf"\d [{KANJI}]", " ", before)
    run = re.split(f"[^{KANJI}]", without_counter)[-1]
    unclosed = re.split(f"[{_CLOSERS}]", run)[-1]
    return len(unclosed) % 2 == 1 and not (len(run) == 2 and run[0] in _CLOSERS)
