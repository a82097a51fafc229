"""The pytest adapter: the only code that imports pytest.

Every pytest run loads this module, so it imports the rest only once a run turns out to use us.
"""

import pytest

from pytest_voicebench.plugin.fixtures import (
    _voicebench_choice,
    _voicebench_conversation,
    speak,
    voice_agent,
    voicebench_audio,
    voicebench_backend,
    voicebench_sample,
    voicebench_transcript,
)
from pytest_voicebench.plugin.options import pytest_addoption, sample_ids

__all__ = [
    "_voicebench_choice",
    "_voicebench_conversation",
    "pytest_addoption",
    "speak",
    "voice_agent",
    "voicebench_audio",
    "voicebench_backend",
    "voicebench_sample",
    "voicebench_transcript",
]

_MARKERS = (
    "voicebench(suite): run this test once for each sample of a suite",
    "judge(question): a judge must say yes to this about the agent's last reply",
)


def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    if early_config.known_args_namespace.voicebench_suite or sample_ids(args):
        # Declaring an ini option again changes only its default; a user's own value still wins.
        # Unset, this one makes pytest-asyncio warn in a project with no configuration.
        parser.addini(
            "asyncio_default_fixture_loop_scope", "see pytest-asyncio", default="function"
        )
        # Ids must show Japanese as it is.
        parser.addini(
            "disable_test_id_escaping_and_forfeit_all_rights_to_community_support",
            "show ids unescaped",
            type="bool",
            default=True,
        )


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    options = config.option
    if options.help or options.version:
        return
    if options.voicebench_suite or sample_ids(config.args):
        # In `--voicebench NODE_ID`, the bare option has swallowed the id.
        for node_id in sample_ids([each for each in options.voicebench_suite or () if each]):
            options.voicebench_suite[options.voicebench_suite.index(node_id)] = None
            config.args.append(node_id)
        from pytest_voicebench.plugin.loading import import_plainly, lasting

        import_plainly()
        with lasting():
            from pytest_voicebench.plugin.activation import activate_suites

            activate_suites(config)
    elif (
        options.voicebench_update_baseline or options.voicebench_resume or options.voicebench_shard
    ):
        raise pytest.UsageError("No suite is named. Add --voicebench=SUITE.")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    uses_us = {"_voicebench_choice", "_voicebench_ending"} & set(metafunc.fixturenames)
    if uses_us or metafunc.definition.get_closest_marker("voicebench"):
        from pytest_voicebench.plugin.parameters import parametrize

        parametrize(metafunc)
