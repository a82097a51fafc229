import datetime
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_voicebench.core.errors import InputError, RunError
from pytest_voicebench.results.store import RunWriter, from_json, read_run, to_json
from pytest_voicebench.wire import keys
from tests.support.outcomes import sample, samples, store, summary_of

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def stored(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    text = (folder / "results.jsonl").read_text("utf-8")
    return [json.loads(line, parse_constant=refuse) for line in text.splitlines()]


@given(st.text(), st.dictionaries(st.text(), st.integers() | st.text() | st.none(), max_size=3))
def test_a_result_survives_json(text, arguments):
    (result,) = sample(text, "F", reply=text, calls=({"name": "f", "arguments": arguments},))
    assert from_json(json.loads(json.dumps(to_json(result)))) == result


def test_odd_values_give_plain_json(tmp_path):
    deep = []
    for _ in range(2000):
        deep = [deep]
    arguments = {"n": float("inf"), "day": datetime.date(2027, 1, 8), "deep": deep}
    odd = {"reply": "a\ud83d\u2028b", "latency_ms": float("nan"), "calls": [arguments]}
    store(tmp_path, sample("a", "P", **odd))
    (line,) = stored(tmp_path)
    assert (line["reply"], line["latency_ms"]) == ("a\ufffd\u2028b", None)
    assert (line["calls"][0]["n"], line["calls"][0]["day"]) == (None, "2027-01-08")


def test_no_secret_reaches_either_file(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "_secrets", {'sk-"quoted"-secret'})
    echoed = 'bad key sk-"quoted"-secret'
    store(tmp_path, sample("a", "E", message=echoed, calls=[{echoed: [echoed]}]))
    for name in ("results.jsonl", "summary.json"):
        assert "bad key [hidden]" in (tmp_path / name).read_text()
        assert "quoted" not in (tmp_path / name).read_text()


@posix
def test_kill_9_loses_nothing_and_frees_the_folder(tmp_path, pytestconfig):
    script = (
        "import pathlib, sys\n"
        "from pytest_voicebench.results.store import RunWriter\n"
        "from tests.support.outcomes import samples\n"
        "writer = RunWriter(pathlib.Path(sys.argv[1]))\n"
        "for result in samples('PFE'): writer.add(result)\n"
        "print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, **pipes) as child:
        child.stdout.readline()
        with pytest.raises(InputError, match="Another run"):
            RunWriter(tmp_path, resume=True)
        child.kill()
    killed = read_run(tmp_path)
    assert (killed.finished, killed.summary["gate"]["passed"]) == (False, False)
    assert killed.summary["suites"][0]["score"] == 50
    assert RunWriter(tmp_path, resume=True).earlier == samples("PFE")


def test_a_line_cut_anywhere_is_dropped_and_spoils_no_other(tmp_path):
    first, cut, later = samples("PPP", reply="渋谷")
    whole = (store(tmp_path, [first, cut]) / "results.jsonl").read_bytes()
    for end in (whole.index(b"\n") + 2, whole.rindex("谷".encode()) + 1, len(whole) - 2):
        (tmp_path / "results.jsonl").write_bytes(whole[:end])
        assert read_run(tmp_path).results == [first]
        writer = RunWriter(tmp_path, resume=True)
        writer.add(later)
        writer.close()
        assert [line["id"] for line in stored(tmp_path)] == ["s0", "s2"]


@posix
def test_a_full_disk_is_a_fatal_error_and_the_line_is_written_later(tmp_path):
    import resource

    first, second, third = samples("PFP")
    writer = RunWriter(tmp_path)
    writer.add(first)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = (tmp_path / "results.jsonl").stat().st_size + 50
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(RunError, match="voicebench-resume") as caught:
            writer.add(second)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.fatal
    assert len(stored(tmp_path)) == 1
    writer.add(third)
    assert [line["id"] for line in stored(tmp_path)] == ["s0", "s1", "s2"]


def test_on_resume_the_newest_result_wins_once(tmp_path):
    writer = RunWriter(store(tmp_path, samples("PE")), resume=True)
    writer.add(samples("PF")[1])
    midway = read_run(tmp_path)
    assert (midway.results, midway.finished) == (samples("PF"), False)
    writer.finish(summary_of(midway.results))
    assert [line["outcome"] for line in stored(tmp_path)] == ["pass", "fail"]
    assert read_run(tmp_path / "summary.json").finished


def test_discarded_results_are_gone_at_once(tmp_path):
    writer = RunWriter(store(tmp_path, samples("PEF")), resume=True)
    writer.discard(each for each in writer.earlier if each.outcome == "error")
    assert [each.id for each in writer.earlier] == ["s0", "s2"]
    assert read_run(tmp_path).results == writer.earlier


def test_a_fresh_run_keeps_earlier_ones_aside(tmp_path):
    for letters in ("P", "F", "E"):
        store(tmp_path, samples(letters))
    assert read_run(tmp_path).results == samples("E")
    oldest = read_run(tmp_path / "results.1.jsonl")
    assert (oldest.results, oldest.summary["gate"]["passed"]) == (samples("P"), True)
    assert read_run(tmp_path / "results.2.jsonl").results == samples("F")


def test_someone_elses_summary_is_kept_too(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    store(tmp_path, samples("P"))
    assert (tmp_path / "summary.1.json").read_text() == "mine"


def test_a_second_writer_disturbs_nothing(tmp_path):
    writer = RunWriter(tmp_path)
    writer.add(samples("P")[0])
    with pytest.raises(InputError, match="Another run"):
        RunWriter(tmp_path)
    assert len(stored(tmp_path)) == 1


def test_unknown_keys_are_ignored():
    (result,) = samples("P")
    assert from_json({**to_json(result), "later": 1, "id": 7}) == replace(result, id="7")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("results.jsonl", '"format": 1', '"format": 2', r"results.jsonl:1: .*upgrade"),
        ("results.jsonl", '"fail"', '"maybe"', r"results.jsonl:2: 'outcome'"),
        ("results.jsonl", '"fail"', "fail", r"results.jsonl:2: damaged"),
        ("results.jsonl", '"trial": 1', '"trial": "1"', r"results.jsonl:1: 'trial'"),
        ("results.jsonl", '"suite"', '"set"', r"results.jsonl:1: not a result"),
        ("summary.json", '"format": 1', '"format": 2', r"summary.json: .*upgrade"),
        ("summary.json", '"gate"', "gate", r"summary.json: damaged"),
    ],
)
def test_a_bad_file_names_its_place(tmp_path, name, old, new, message):
    file = store(tmp_path, samples("PF")) / name
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_run(tmp_path)


def test_a_folder_that_is_no_run_or_cannot_be_made_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a run"):
        read_run(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        RunWriter(tmp_path / "file")


@pytest.mark.parametrize("damage", [{"replayed": "no"}, {"model": ["m"]}, {"measures": [1]}])
def test_a_result_with_a_value_of_the_wrong_type_is_refused(damage):
    (result,) = sample("s0", "P")
    with pytest.raises(InputError, match=f"'{next(iter(damage))}' has the wrong type"):
        from_json(to_json(result) | damage)


@pytest.mark.parametrize("damage", [{"settings": []}, {"suites": [1]}, {"cost_usd": "free"}])
def test_a_summary_with_a_value_of_the_wrong_type_is_refused(tmp_path, damage):
    (tmp_path / "results.jsonl").touch()
    summary = {"settings": {}, "gate": {}, "suites": []} | damage
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match=rf"summary.json: '{next(iter(damage))}' has the wrong"):
        read_run(tmp_path)
