"""Why one conversation failed, in a few lines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_voicebench.report.plain import one_line, plain
from pytest_voicebench.results.record import Result
from pytest_voicebench.scoring.questions import as_json

_LONGEST_TEXT = 500
_LONGEST_VALUE = 120
_MOST_LISTED = 8


def short_reason(result: Result) -> str:
    """One line that starts with the cause."""
    return one_line(f"{result.cause}: {result.message.partition(chr(10))[0]}", _LONGEST_TEXT)


def failure_text(result: Result) -> str:
    """The cause, then the request, the step, and what was expected against what came."""
    rulings = [
        one_line(f'{each["verdict"]} to "{each["topic"]}" {each["reasoning"]}', 2 * _LONGEST_TEXT)
        for each in result.rulings
    ]
    rows = {
        "Request": [one_line(line, _LONGEST_TEXT) for line in result.request.splitlines()],
        "Heard": [one_line(result.heard or "", _LONGEST_TEXT)],
        "At": [result.where],
        **call_rows(result.expected, result.actual, result.differences),
        "Reply": [one_line(result.reply, _LONGEST_TEXT)],
        "Judge": rulings,
        "Note": ["replayed from a recording" if result.replayed else ""],
        "Attempts": [str(result.attempts) if result.attempts > 1 else ""],
    }
    return labelled(f"{result.cause}: {result.message}", rows)


def call_rows(
    expected: Sequence[Mapping[str, Any]],
    actual: Sequence[Mapping[str, Any]],
    differences: Sequence[Mapping[str, Any]],
) -> dict[str, list[str]]:
    wanted_calls = any("name" in each for each in expected)
    return {
        "Expected": [_call(each) for each in expected] or ["no call" if actual else ""],
        "Actual": [_call(each) for each in actual] or ["no call" if wanted_calls else ""],
        "Differs": [_difference(each) for each in differences],
    }


def labelled(heading: str, rows: Mapping[str, Sequence[str]]) -> str:
    """Write each row's lines beside its label, leaving out rows with nothing to say."""

    def lines() -> Iterator[str]:
        for label, values in rows.items():
            shown = list(filter(None, values))
            if len(shown) > _MOST_LISTED:
                shown[_MOST_LISTED:] = [f"and {len(shown) - _MOST_LISTED} more"]
            for number, value in enumerate(shown):
                yield f"  {'' if number else f'{label}:':<9} {value}"

    return plain("\n".join([heading, *lines()]))


def _call(call: Mapping[str, Any]) -> str:
    if "name" not in call:
        return ", ".join(_value(value) for value in call.values())
    arguments = call.get("arguments")
    if not isinstance(arguments, Mapping):
        return one_line(f"{call['name']}({arguments or '...'})", _LONGEST_TEXT)
    listed = ", ".join(f"{name}={_value(value)}" for name, value in arguments.items())
    return one_line(f"{call['name']}({call.get('unparsed') or listed})", 2 * _LONGEST_TEXT)


def _difference(difference: Mapping[str, Any]) -> str:
    expected, actual = difference.get("expected"), difference.get("actual")
    if isinstance(expected, str) and isinstance(actual, str):
        expected, actual = _from_first_change(expected, actual)
    said = {
        "missing": f"missing, expected {_value(expected)}",
        "unexpected": f"not expected, got {_value(actual)}",
    }.get(difference["kind"], f"expected {_value(expected)}, got {_value(actual)}")
    return one_line(f"{difference['tool']}.{difference['path']}: {said}")


def _from_first_change(expected: str, actual: str) -> tuple[str, str]:
    """Skip the start of two long tokens, which would otherwise be cut before they differ."""
    pairs = enumerate(zip(expected, actual, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(expected), len(actual)))
    if same < _LONGEST_VALUE - 20:
        return expected, actual
    return f"…{expected[same - 20 :]}", f"…{actual[same - 20 :]}"


def _value(value: Any) -> str:
    text = as_json(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
