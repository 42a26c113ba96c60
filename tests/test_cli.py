"""The command, in processes of its own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from types import SimpleNamespace

import nbformat
import pytest

from zerorl import cli as cli_module

from support.harness import ROOT, cli, command, needs_methods, untimed

HOLD = """
import pathlib, time
def hold(response, problem):
    if pathlib.Path("hold").exists() and pathlib.Path("run/episodes/00003-train-training.jsonl").exists():
        pathlib.Path("hold").unlink()
        time.sleep(100)
    return 0.0
"""


@pytest.mark.slow
def test_a_built_wheel_runs_outside_the_checkout(spec_file, finished, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    (tmp_path / "site/zerorl/shipped/data/presets/tiny.yaml").write_text(spec_file.read_text())

    done = cli("run", "tiny", **elsewhere)
    assert done.returncode == 0, done.stderr
    # Where nobody is watching, a step is one line.
    assert re.findall(r"^GRPO (\d)/5: ", done.stderr, re.MULTILINE) == list("12345")
    assert "|" not in done.stderr
    assert "Warning:" not in done.stderr
    assert done.stdout.endswith("Report: runs/tiny/report.html\n")
    assert untimed(tmp_path / "runs/tiny") == untimed(finished.path)
    executed = nbformat.read(tmp_path / "runs/tiny/train.ipynb", 4)
    assert "site/zerorl/shipped" in executed.metadata.papermill.input_path
    assert all(cell.execution_count for cell in executed.cells if cell.cell_type == "code")
    assert "already finished" in cli("run", "tiny", **elsewhere).stderr

    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/04_train.ipynb").write_text("mine")
    assert cli("init", **elsewhere).returncode == 0
    assert (tmp_path / "notebooks/04_train.ipynb").read_text() == "mine"
    assert (tmp_path / "data/presets/quickstart.yaml").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["ctrl-c", "kill -9"])
@pytest.mark.slow
def test_the_same_command_resumes(spec_file, finished, tmp_path, stop):
    (tmp_path / "slow.py").write_text(HOLD)
    (tmp_path / "hold").touch()
    arguments = ["run", spec_file, "--set", "reward.custom=slow:hold", "--out", "run"]
    first = subprocess.Popen(command(*arguments), cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True)
    while (tmp_path / "hold").exists():
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.05)
    if stop == "ctrl-c":
        second = cli(*arguments, cwd=tmp_path)
        assert (second.returncode, "Another process is writing" in second.stderr) == (1, True)
    os.killpg(first.pid, signal.SIGINT if stop == "ctrl-c" else signal.SIGKILL)
    said = first.communicate(timeout=60)[1].decode()
    assert "Traceback" not in said, said
    assert first.returncode != 0
    if stop == "ctrl-c":
        assert json.loads((tmp_path / "run/run.json").read_text())["status"] == "interrupted"

    again = cli(*arguments, cwd=tmp_path)
    assert f"Resuming after step {3 if stop == 'ctrl-c' else 2}" in again.stderr
    resumed = [{k: v for k, v in row.items() if "slow:hold" not in k} for row in untimed(tmp_path / "run")]
    assert resumed == untimed(finished.path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quikstart"], "Did you mean 'quickstart'?"),
        (["run", "quickstart", "--set", "grpo.stpes=5"], "nearest is 'grpo.steps'"),
        (["run", "quickstart", "--set", "grpo.steps=many"], "grpo.steps cannot be 'many'"),
        (["run", "quickstart", "--set", "device=tpu"], "it should be auto, gpu, cpu, mps, cuda or cuda:N."),
        pytest.param(
            ["run", "quickstart", "--set", "agent.env=alfword"],
            "it should be household, alfworld, scienceworld",
            marks=needs_methods,
        ),
        (["run", "quickstart", "--set", "reward.custom=short"], "it should be named as module:function."),
        (["run", "quickstart", "--set", "data.source=gone.csv"], "There is no file gone.csv"),
        (["problems", "stories", "--levels", "7"], "stories has levels 1-5"),
        (["report", "."], "not a run folder"),
    ],
)
def test_a_mistake_gets_a_short_message(guesser, tmp_path, arguments, message):
    offline = ["--set", f"model={guesser}"] if arguments[0] == "run" else []
    done = cli(*arguments, *offline, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("memory", "preset"), [(24, "qwen2.5-0.5b"), (15, "qwen-t4"), (0, "quickstart")])
def test_the_default_preset_follows_the_hardware(monkeypatch, capsys, memory, preset):
    monkeypatch.setattr("torch.cuda.is_available", lambda: bool(memory))
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=memory * 2**30))
    assert cli_module._preset_for_this_machine() == preset
    assert preset in capsys.readouterr().err


def test_problems_prints_rows_that_load_again(tmp_path):
    first = cli("problems", ROOT / "data/samples/worksheet.csv", "--levels", "1-2")
    (tmp_path / "again.jsonl").write_text(first.stdout)
    assert [json.loads(line)["answer"] for line in first.stdout.splitlines()] == [
        "025",
        "1/2",
        "NA",
        "6,000",
        r"75^\circ",
    ]
    assert "level" in first.stderr
    assert cli("problems", tmp_path / "again.jsonl").stdout == first.stdout
    dropped = cli("problems", ROOT / "data/samples/worksheet.csv", "--dropped").stdout.splitlines()
    assert [json.loads(line)["reason"] for line in dropped] == ["no gold answer", "repeats 4"]


@pytest.mark.slow
def test_report_rebuilds_and_compares(finished, tmp_path):
    for name in "ab":
        shutil.copytree(finished.path, tmp_path / name)
    (tmp_path / "a/report.html").unlink()
    assert cli("report", "a", cwd=tmp_path).returncode == 0
    assert (tmp_path / "a/report.html").read_text() == (finished.path / "report.html").read_text()
    assert cli("report", "a", "b", cwd=tmp_path).stdout.endswith("are identical.\nReport: comparison.html\n")
    assert "“b” cannot be told from “a”" in (tmp_path / "comparison.html").read_text()


def test_output_survives_a_terminal_without_unicode(finished, tmp_path):
    done = cli(
        "report", finished.path, "--out", "zoë.html", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.stdout == "Report: zo\\xeb.html\n"
