"""Stating a parameter's declared default and leaving it out are the same call."""

from collections.abc import Mapping
from typing import Any

from pytest_voicebench.core.matchers import is_matcher
from pytest_voicebench.core.messages import Tool
from pytest_voicebench.scoring.matchers import matches

Arguments = Mapping[str, Any]


def in_expected_form(arguments: Arguments, expected: Any, tool: Tool) -> Arguments:
    """Return the same call, with each default stated or left out as ``expected`` has it.

    >>> tool = Tool("book", parameters={"properties": {"rooms": {"default": 1}}})
    >>> in_expected_form({}, {"rooms": 1}, tool), in_expected_form({"rooms": 1}, {}, tool)
    ({'rooms': 1}, {})
    """
    if not is_matcher(expected):
        return _restated(arguments, expected, tool) if isinstance(expected, Mapping) else arguments
    for name, operand in expected.items():
        if name == "$one_of":
            forms = ((choice, in_expected_form(arguments, choice, tool)) for choice in operand)
            fitting = (form for choice, form in forms if matches(choice, form, normalize=True))
            arguments = next(fitting, arguments)
        elif name == "$subset" and isinstance(operand, Mapping):
            # A subset says nothing of the other keys, which another matcher may name.
            others = {key: value for key, value in arguments.items() if key not in operand}
            arguments = {**others, **in_expected_form(arguments, operand, tool)}
        elif name in ("$all", "$not"):
            for part in operand if name == "$all" else [operand]:
                arguments = in_expected_form(arguments, part, tool)
    return arguments


def _restated(arguments: Arguments, expected: Arguments, tool: Tool) -> Arguments:
    restated = dict(arguments)
    for name, schema in tool.parameters.get("properties", {}).items():
        if not isinstance(schema, Mapping) or "default" not in schema:
            continue
        default, given = schema["default"], arguments.get(name)
        if name not in expected or _lists_null(expected[name]):
            if matches(default, given, normalize=True):
                restated.pop(name, None)
        elif given is None and default is not None:
            restated[name] = default
    return restated


def _lists_null(expected: Any) -> bool:
    """A null, alone or among choices, says that the argument may be left out."""
    choices = expected.get("$one_of", ()) if is_matcher(expected) else [expected]
    return any(choice is None for choice in choices)
