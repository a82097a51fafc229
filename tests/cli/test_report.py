import base64
import csv
import json
import re
from pathlib import Path

import pytest

from pytest_voicebench.cli.main import main
from pytest_voicebench.report.plain import plain
from tests.support.outcomes import sample, samples, store
from tests.support.reports import HOSTILE, hostile_run, varied_run


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page():
    return Path("voicebench-report.html").read_text("utf-8")


def embedded_clips():
    return sorted(map(base64.b64decode, re.findall(r'"audio/mpeg" id="[^"]+">([^<]*)', page())))


def csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_by_default_it_writes_a_page_that_names_no_folder_of_this_machine(tmp_path, capsys):
    assert main(["report", str(varied_run(tmp_path / "run"))]) == 0
    assert "voicebench-report.html" in capsys.readouterr().err
    assert "The gate is red" in page()
    assert "default-src &#39;none&#39;" in page()
    assert "unsafe-" not in page()
    assert str(tmp_path) not in page()


@pytest.mark.parametrize(
    ("choice", "names"),
    [("all", "agent call caller passed"), ("failures", "agent call caller"), ("none", "")],
)
def test_each_chosen_clip_goes_in_once(choice, names):
    varied_run(Path("run"))
    assert main(["report", "run", "--audio", choice]) == 0
    stored = [Path(f"run/audio/{name}.mp3").read_bytes() for name in names.split()]
    assert embedded_clips() == sorted(stored)


def test_only_clips_inside_the_run_go_in(tmp_path):
    Path("run/audio").mkdir(parents=True)
    Path("private.mp3").write_bytes(b"private")
    Path("run/audio/own.mp3").write_bytes(b"own")
    Path("run/audio/link.mp3").symlink_to(tmp_path / "private.mp3")
    names = ["../private.mp3", str(tmp_path / "private.mp3"), "audio/link.mp3", "results.jsonl"]
    names += ["audio/gone.mp3", "a\x00.mp3", "x" * 5000 + ".mp3", "audio/own.mp3"]
    turns = [{"role": "user", "audio": name} for name in names]
    live = {"caller": [], "agent": [], "audio": "../private.mp3"}
    store(Path("run"), sample("a", "F", conversation=turns) + sample("b", "F", timeline=live))
    assert main(["report", "run"]) == 0
    assert embedded_clips() == [b"own"]


@pytest.mark.parametrize("outcomes", ["PP", "EE", ""])
def test_a_killed_run_is_reported_as_red(outcomes, capsys):
    store(Path("run"), samples(outcomes))
    Path("run/summary.json").unlink()
    with Path("run/results.jsonl").open("a") as file:
        file.write('{"format": 1, "sui')
    outputs = ["--html=voicebench-report.html", "--markdown=-", "--csv=out.csv"]
    assert main(["report", "run", *outputs]) == 0
    for text in (page(), capsys.readouterr().out):
        assert "The run is red" in text
        assert "The run did not finish." in text
    assert len(csv_rows("out.csv")) == len(outcomes)


def test_a_typed_and_a_spoken_run_are_set_against_each_other():
    store(Path("a/run"), samples("PP"))
    store(Path("b/run"), samples("PF", input="audio"))
    assert main(["report", "a/run", "b/run"]) == 0
    for words in ("a/run: The run is green", "b/run: The run is red", "Voice against text"):
        assert words in page()


def test_csv_has_a_row_for_each_conversation_and_nothing_else_is_written():
    varied_run(Path("run"))
    assert main(["report", "run", "--csv", "out/results.csv"]) == 0
    assert not Path("voicebench-report.html").exists()
    assert Path("out/results.csv").read_bytes().startswith(b"\xef\xbb\xbfrun,suite,id,")
    rows = csv_rows("out/results.csv")
    assert len(rows) == 10
    first = next(row for row in rows if row["id"] == "table")
    facts = [first[key] for key in ("outcome", "latency_ms", "change", "diagnosis")]
    assert facts == ["fail", "640", "regressed", "misheard"]
    assert json.loads(first["calls"])[0]["arguments"]["time"] == "23:00"


def test_csv_holds_no_formula():
    hostile_run(Path("run"))
    assert main(["report", "run", "--csv", "out.csv"]) == 0
    rows = csv_rows("out.csv")
    assert rows[0]["reply"] == f"'{plain(HOSTILE)}"
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "nowhere is not a run"),
        (["run", "--html", "run"], "is a folder"),
        (["run", "--csv", "run/results.jsonl"], "a run's data"),
        (["run", "--csv", "same", "--markdown", "same"], "another output"),
        (["run", "--html", "run/results.jsonl/page.html"], "Cannot write --html"),
        (["odd"], "Cannot report on odd"),
    ],
)
def test_bad_input_is_refused_in_a_sentence(arguments, words, capsys):
    store(Path("run"), samples("P"))
    store(Path("odd"), sample("s", "F", timeline={"caller": [["soon"]]}))
    assert main(["report", *arguments]) == 4
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("waits", [[-120.0], [-120.0, -5.0], [0.0], [-120.0, 300.0]])
def test_an_agent_that_answers_early_is_plotted_at_zero(waits):
    store(Path("run"), sample("a", "P", measures=[{"latency_ms": each} for each in waits]))
    assert main(["report", "run"]) == 0
    early = sum(each <= 0 for each in waits)
    assert re.search(rf"<title>0 to [\d.]+ ms: {early}</title>", page())
