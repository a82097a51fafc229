"""No secret reaches a file or the screen, and no id reaches outside its folder."""

import base64
import json

import pytest
from aiohttp import web

from tests.support.agents import Say
from tests.support.loopback import serve

SECRETS = {
    "key": "sk-long-key-0123456789",
    "short key": "zq7x2",
    "word key": "qwzx",
    "header": 'header"secret\\91',
    "odd header": "tenant-4471-zz",
    "password": "p@ss/w0rd-zq",
    "query": "query+secret-83",
    "odd query": "zzq81",
}
WRITTEN = ["p%40ss%2Fw0rd-zq", "query%2Bsecret-83", "secret\\\\91"]
WRITTEN.append(base64.b64encode(b"me:p@ss/w0rd-zq").decode())


def leaks(project, cache, *runs):
    texts = {f"output {n}": run.output for n, run in enumerate(runs)}
    for path in (*project.path.rglob("*"), *cache.rglob("*")):
        if path.is_file() and path.name != "voicebench.toml":
            texts[str(path)] = path.read_text(errors="replace")
    return [
        (place, text[max(0, text.index(secret) - 100) :][:160])
        for place, text in texts.items()
        for secret in (*SECRETS.values(), *WRITTEN)
        if secret in text
    ]


@pytest.mark.parametrize("kind", ["chat", "realtime"])
def test_a_server_that_echoes_every_secret_gets_none_shown(project, kind, monkeypatch, tmp_path):
    cache = tmp_path / "cache"
    monkeypatch.setenv("VOICEBENCH_CACHE_DIR", str(cache))
    for name, which in {"LONG": "key", "SHORT": "short key", "WORD": "word key"}.items():
        monkeypatch.setenv(name, SECRETS[which])
    spoken = " ".join(SECRETS[which] for which in ("key", "short key", "header", "query"))

    def agent(seen):
        if seen.model == "judge":
            return json.dumps({"reasoning": spoken, "verdict": "NO"})
        if seen.model == "signed":
            return " ".join([SECRETS["password"], *WRITTEN[:2], WRITTEN[-1]])
        if seen.said == "Repeat my secrets":
            return spoken
        if seen.said == "call":
            return Say(calls=[("find", {"q": spoken})])
        # A report cuts a long reply, here in the middle of the key.
        return Say("x" * 480 + f" {spoken}")

    refused = []

    async def gateway(request, handle):
        if request.headers.get("Authorization", "").endswith(SECRETS["word key"]):
            refused.append(request.path)
            echo = f"{request.rel_url} {dict(request.query)} {' '.join(request.headers.values())}"
            return web.Response(status=400, text=echo)
        return await handle()

    samples = [
        {"id": "answer", "say": "answer", "answer": "right"},
        {"id": "known", "say": "known", "answer": "right", "xfail": "It echoes."},
        {"id": "call", "say": "call", "calls": [{"name": "find", "arguments": {"q": "x"}}]},
        {"id": "rubric", "say": "rubric", "judge": "Is it?"},
    ]
    tools = [{"name": "find", "description": "Find."}]
    project.write("suite.json", {"tools": tools, "samples": samples})
    project.write(
        "test_own.py",
        """
        import pytest

        @pytest.fixture(scope="session", params=["good", "refused"])
        def voicebench_backend(request):
            return request.param

        @pytest.mark.asyncio
        async def test_own(voice_agent, voicebench_backend):
            reply = await voice_agent.say("Repeat my secrets")
            print(reply.text)
            assert reply.text == "Goodbye."
        """,
    )
    with serve(agent, quota=gateway) as server:
        query = "?token=query%2Bsecret-83&k=zzq81"
        signed = server.url.replace("//", "//me:p%40ss%2Fw0rd-zq@") + query
        headers = f"{{ X-Token = '{SECRETS['header']}', X-Tenant = '{SECRETS['odd header']}' }}"
        tables = {"good": "LONG", "refused": "WORD"}
        project.write(
            "voicebench.toml",
            'backend = ["good", "refused"]\nrevision = "1"\ninput = "text"\n'
            + "".join(
                f'[backends.{name}]\nkind = "{kind}"\nmodel = "m"\nurl = "{server.url}{query}"\n'
                f'api_key_env = "{variable}"\nheaders = {headers}\n'
                for name, variable in tables.items()
            )
            + f'[backends.judge]\nkind = "{kind}"\nmodel = "judge"\nurl = "{server.url}"\n'
            'api_key_env = "SHORT"\n',
        )
        loud = ("-vv", "--showlocals", "--tb=long", "-rA", "--log-level=DEBUG")
        loud += ("-o", "junit_logging=all", "--log-file=log.txt")
        options = {"suite": "suite.json", "judge": "judge", "record": "once", "html": "report.html"}
        suite = project.run(*loud, "--snapshot-update", update_baseline=True, **options)
        own = project.run(*loud, "test_own.py", judge="judge")
        inline = project.run(
            *loud, "-k", "answer", suite="suite.json", backend=f"{kind}:signed@{signed}"
        )
    outcomes = {(each["backend"], each["outcome"]) for each in suite.results}
    assert outcomes == {("good", "fail"), ("refused", "error")}
    assert sorted(own.junit.values()) == ["error", "failure"]
    assert refused and "[hidden]" in inline.by_id["answer"]["reply"]
    for folder in ("voicebench-recordings", "voicebench-snapshots", ".pytest_cache"):
        assert any((project.path / folder).rglob("*"))
    assert "[hidden]" in suite.output and "[hidden]" in own.output
    assert leaks(project, cache, suite, own, inline) == []
    assert "sk-long" not in suite.output


def test_odd_ids_stay_in_their_folders_and_apart(project, tmp_path):
    ids = [
        "a",
        "A",
        "a/b",
        "a_b",
        "a\\b",
        "..",
        "../../up",
        f"{tmp_path}/absolute",
        ".",
        "a.",
        "CON",
    ]
    ids += ["é", "e\u0301", "x" * 300 + "1", "x" * 300 + "2"]
    samples = [{"id": id, "say": f"Sample {n}", "answer": "right"} for n, id in enumerate(ids)]
    project.write("odd.json", {"samples": samples})
    with serve() as server:
        options = {"suite": "odd.json", "backend": f"realtime:m@{server.url}"}
        options["tts"] = f"openai@{server.url}"
        project.write("voicebench.toml", 'revision = "1"')
        run = project.run("--snapshot-update", record="once", **options)
    replayed = project.run(record="replay", **options)
    replies = {id: f"You said: Sample {n}" for n, id in enumerate(ids)}
    for each in (run, replayed):
        assert {id: result["reply"] for id, result in each.by_id.items()} == replies
    assert "drift" not in replayed.output
    assert [path.name for path in tmp_path.iterdir()] == ["project"]
    for pattern in ("voicebench-recordings/*/*", "voicebench-snapshots/*/*", "run-1/audio/*"):
        assert len({path.name.casefold() for path in project.path.glob(pattern)}) == len(ids)
