"""No key is stored, and a folder from elsewhere does nothing until it is trusted."""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.plugins.loading import export_plugins
from zerorl.system.handover import hand_over

from support.harness import cli, needs_methods
from support.project import run

pytestmark = pytest.mark.usefixtures("here")

SECRETS = {place: f"s3cr3t-in-the-{place}" for place in ("environment", "closure", "client", "header", "default")}
MODULE = """
import os, openai
KEY = os.environ["JUDGE"]
client = openai.OpenAI(api_key=os.environ["FOR_CLIENT"], base_url="http://127.0.0.1:9/v1")
def reward(response, problem):
    print(KEY, client.api_key)
    if os.path.exists("fail") and "987654" not in response and "answer is" not in response:
        raise ValueError(f"401 for ?key={KEY} and {client.api_key}")
    return 0
"""


def leaks(*folders):
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    return [
        (file, place) for file in files for place, secret in SECRETS.items() if secret.encode() in file.read_bytes()
    ]


def closure(headers):
    def reward(response, problem, token=SECRETS["default"]):
        print(headers, token)
        return 0

    return reward


@pytest.fixture
def with_secrets(settings, monkeypatch):
    pytest.importorskip("openai")
    monkeypatch.setenv("JUDGE", SECRETS["environment"])
    monkeypatch.setenv("FOR_CLIENT", SECRETS["client"])
    Path("own.py").write_text(MODULE)
    return settings | {"reward.custom": ["own:reward", closure({"X-Api-Key": SECRETS["closure"]})]}


@pytest.mark.parametrize("fails", [False, True])
def test_no_captured_secret_is_in_a_run_folder(with_secrets, fails):
    if fails:
        Path("fail").touch()
        with pytest.raises(ZerorlError, match=SECRETS["environment"]):
            run(with_secrets)
        assert "401 for ?key=[hidden] and [hidden]" in next(Path("runs").glob("*/run.json")).read_text()
    else:
        assert "# KEY: str, digest " in (run(with_secrets).path / "plugins/own.reward.py").read_text()
    assert leaks("runs", "cache") == []


@pytest.mark.slow
@pytest.mark.parametrize("fails", [False, True])
def test_no_captured_secret_is_in_a_studys_notebooks_or_logs(with_secrets, monkeypatch, fails):
    monkeypatch.setattr("zerorl.study.results.locally", zerorl.study.executors.locally)
    if fails:
        Path("fail").touch()
    study = zerorl.ablate({"set": with_secrets, "seeds": [0]})
    assert "[hidden]" in (study.runs["base"][0].path / "train.ipynb").read_text()
    assert bool(json.loads((study.path / "study.json").read_text())["errors"]) == fails
    assert leaks("runs", "cache") == []


def test_the_file_that_carries_a_closure_to_another_process_is_unreadable(with_secrets):
    exported = export_plugins(zerorl.load_spec("quickstart", with_secrets).user_code)
    with tempfile.TemporaryDirectory() as folder:
        hand_over(exported, Path(folder))
        assert (SECRETS["closure"].encode() in exported, leaks(folder)) == (True, [])


@pytest.fixture
def served(settings, monkeypatch):
    from support.servers import Scripted

    monkeypatch.setenv("OPENAI_API_KEY", SECRETS["environment"])
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: {SECRETS['header']}")
    with closing(Scripted(lambda body: " 5", ["base"])) as server:
        yield server, settings | {"generator": "endpoint", "endpoint.url": server.url, "stages": "none"}


@needs_methods
def test_an_endpoints_key_and_headers_are_not_stored_even_if_the_server_quotes_them(served):
    server, settings = served
    run(settings)
    assert server.keys == {f"Bearer {SECRETS['environment']}"}
    server.answer = lambda body: (400, {}, {"error": f"bad {SECRETS['environment']} or {SECRETS['header']}"})
    with pytest.raises(ZerorlError, match="failed"):
        run(settings | {"max_new_tokens": 5})
    with pytest.raises(ZerorlError, match="looks like a key or a header"):
        run(settings | {"endpoint.extra": {"extra_headers": {"X-Other": SECRETS["closure"]}}})
    assert leaks("runs", "cache") == []


def become_another_user(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("another-home").absolute()))
    sys.modules.pop("own", None)
    Path("imported").unlink(missing_ok=True)


MARKING = "open('imported', 'w').close()\ndef reward(response, problem):\n    return 1\n"


@pytest.mark.slow
def test_the_code_of_a_folder_from_elsewhere_runs_only_once_it_is_trusted(settings, monkeypatch):
    Path("own.py").write_text(MARKING)
    theirs = shutil.move(run(settings | {"reward.custom": "own:reward"}).path, "theirs")
    assert "eval/heldout/reward/own:reward" in zerorl.evaluate(theirs, out="own-folder").metrics
    become_another_user(monkeypatch)
    opened = zerorl.load_run(theirs)
    assert len(opened.episodes) and "<" in opened._repr_html_()
    assert cli("report", theirs).returncode == 0
    assert "eval/heldout/reward/own:reward" not in zerorl.evaluate(theirs).metrics
    for use in (
        lambda: zerorl.run(opened.spec, "again"),
        lambda: zerorl.run("theirs/spec.yaml", "again"),
        lambda: zerorl.run(zerorl.load_spec(opened.spec, {"grpo.steps": 9}), theirs),
        lambda: zerorl.ablate({"base": "theirs/spec.yaml"}),
    ):
        with pytest.raises(ZerorlError, match=r"comes from elsewhere, .* run the code of own:reward"):
            use()
    assert "--trust" in cli("run", "theirs/spec.yaml").stderr
    assert not Path("imported").exists()
    assert "eval/heldout/reward/own:reward" in zerorl.evaluate(theirs, trust=True).metrics
    assert zerorl.run(opened.spec, "again").status == "finished"


@needs_methods
def test_no_request_goes_to_the_server_of_a_folder_from_elsewhere(served, monkeypatch):
    server, settings = served
    theirs = run(settings).path
    become_another_user(monkeypatch)
    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", lambda _: server.keys.add("asked for its models"))
    server.keys.clear()
    with pytest.raises(ZerorlError, match=f"send requests and your key to {server.url}"):
        zerorl.evaluate(theirs)
    assert not server.keys


@pytest.mark.slow
def test_a_sharded_checkpoint_from_elsewhere_is_not_unpickled(settings, monkeypatch):
    first = run(settings | {"sharded": True})
    longer = zerorl.load_spec("quickstart", settings | {"grpo.steps": 3})
    become_another_user(monkeypatch)
    with pytest.raises(ZerorlError, match="load the pickle"):
        zerorl.run(longer, first.path)
    copy = shutil.copytree(first.path, "copy")
    with next(Path(copy).rglob("*.distcp")).open("rb+") as file:
        file.seek(20_000)
        file.write(bytes(4096))
    with pytest.raises(ZerorlError, match="is damaged"):
        zerorl.run(longer, copy, trust=True)
    assert zerorl.run(longer, first.path, trust=True).metrics.step.max() == 3
