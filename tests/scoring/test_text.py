import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_voicebench.scoring.hearing import error_rate
from pytest_voicebench.scoring.text import words

ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
SMALL = [*ONES.split(), "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


def in_english(number):
    for size, name in (
        (10**9, "billion"),
        (10**6, "million"),
        (1000, "thousand"),
        (100, "hundred"),
    ):
        if number >= size:
            rest = number % size
            tail = f" {'and ' * (rest < 100)}{in_english(rest)}" if rest else ""
            return f"{in_english(number // size)} {name}{tail}"
    if number < 20:
        return SMALL[number]
    return TENS[number // 10] + (f"-{SMALL[number % 10]}" if number % 10 else "")


def in_kanji(number):
    for size, name in ((10**8, "億"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if number >= size:
            count = "" if number // size == 1 and size < 10**4 else in_kanji(number // size)
            return count + name + in_kanji(number % size)
    return " 一二三四五六七八九"[number].strip()


numbers = st.integers(1, 2000) | st.integers(1, 10**11)


@given(numbers)
def test_any_english_number_is_read(number):
    assert words(f"It is {in_english(number)} today") == ["it", "is", str(number), "today"]


@given(numbers)
def test_any_kanji_number_is_read(number):
    assert words(f"合計は{in_kanji(number)}円", "ja") == ["合計", "は", str(number), "円"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one two three", "1 2 3"),
        ("twenty, one", "20 1"),
        ("twenty\none", "20 1"),
        ("a hundred and a table", "100 and a table"),
        ("two hundred and three hundred", "200 and 300"),
        ("13.9 million, or seven point five", "13900000 or 7.5"),
        ("two and a half million", "2500000"),
        ("$1,200.50 and 007", "1200.5 and 007"),
        ("the twenty-first, twenty twenty-seven", "the 21st 2027"),
        ("seven oh five, 07:05", "7:05 7:05"),
        ("minus five, ten minus five, 3-4", "-5 10 minus 5 3 4"),
        ("ＡＢＣ１２　Don’t", "abc 12 don't"),
        ("3万5,000円", "35000 円"),
        ("二〇二七年", "2027 年"),
        ("七時半と九時五分", "7:30 と 9:05"),
        ("三点五キロ", "3.5 キロ"),
        ("九州と千葉と六本木", "九州 と 千葉 と 六本木"),
        ("おふたりですね", "お 2 人 ですね"),
        ("いいえそうではいけません", "いいえ そうではいけません"),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split()


def test_other_languages_keep_their_words_and_decimal_commas():
    assert words("ten slotte 7,5", "nl") == ["ten", "slotte", "7.5"]


@pytest.mark.parametrize(
    ("script", "heard", "language", "rate"),
    [
        ("A table for two, please.", "a table for 2 please", "en", 0),
        ("a table for two", "a cable for", "en", 0.5),
        ("hello", "", "en", 1),
        ("", "", "en", 0),
        ("我喺北京", "我喺南京", "yue", 0.25),
        ("渡辺です。七時に二名", "渡邊です7時に2名", "ja-JP", 0),
        ("佐藤です", "加藤です", "ja", 0.2),
    ],
)
def test_error_rate(script, heard, language, rate):
    assert error_rate(script, heard, language) == rate


def test_without_the_extra_japanese_is_compared_as_written(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert error_rate("渡辺です", "渡邊デス", "ja") == 0.25
