"""`zerorl ablate` with real processes: killed, failing, and on a Dask cluster."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.harness import TINY, cli, command, untimed, wait_for
from support.studies import run_study, study_file

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")]

REWARDS = """
import os, pathlib, time
def hold(response, problem):
    if pathlib.Path("hold").exists() and pathlib.Path("out/runs/rl/seed0/episodes/00003-train-training.jsonl").exists():
        pathlib.Path("hold").rename("held")
        pathlib.Path("threads").write_text(os.environ["OMP_NUM_THREADS"])
        time.sleep(100)
    return 0.0
def broken(response, problem):
    raise ValueError("no luck")
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(REWARDS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    return tmp_path


def plan(guesser, folder, **more):
    arms = {"none": {"stages": "none"}, **more, "rl": {"reward.custom": "mine:hold"}}
    return study_file(folder, set=TINY | {"model": guesser, "reward.check": False}, arms=arms, seeds=[0])


def results(out):
    return {f.name: f.read_text() for f in Path(out, "tables").iterdir() if f.stem != "cost"}, untimed(
        f"{out}/runs/rl/seed0"
    )


def test_a_killed_study_repeats_nothing_and_a_failed_arm_stops_no_other(guesser, here):
    file = plan(guesser, here, bad={"reward.custom": "mine:broken"})
    run_study(file, here / "unbroken")
    (here / "hold").touch()
    first = subprocess.Popen(command("ablate", file, "--out", "out", "--workers", 3), stderr=subprocess.DEVNULL)
    wait_for(lambda: (here / "held").exists() and (here / "out/runs/none/seed0/train.ipynb").exists(), first)
    first.kill()  # the driver alone: its runs must notice
    first.wait()
    stamps = {f: f.stat().st_mtime_ns for f in (here / "out/runs/none").rglob("*.*")}

    again = cli("ablate", file, "--out", "out", "--workers", 2)
    assert (again.returncode, "1 of 3 runs failed" in again.stderr) == (1, True), again.stderr
    assert "Traceback" not in again.stderr
    assert stamps == {f: f.stat().st_mtime_ns for f in stamps}
    assert "Resuming after step 2" in (here / "out/logs/rl-seed0.log").read_text()
    assert results("out") == results("unbroken")
    assert (
        "bad, seed 0: The reward mine:broken(response, problem) raised ValueError"
        in Path("out/report.html").read_text()
    )
    assert not list(Path("out").rglob("checkpoint.pt"))


def test_a_dask_worker_killed_mid_run_is_replaced(guesser, here):
    from distributed import LocalCluster

    file = plan(guesser, here)
    run_study(file, here / "unbroken")
    (here / "hold").touch()
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, cluster.get_client() as client:
        arguments = command("ablate", file, "--out", "out", "--scheduler", cluster.scheduler_address)
        driver = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: (here / "threads").exists() and sum(map(len, client.processing().values())) == 1, driver)
        (busy,) = [worker for worker, tasks in client.processing().items() if tasks]
        os.kill(client.run(os.getpid)[busy], signal.SIGKILL)
        said = driver.communicate(timeout=180)[1]
    assert driver.returncode == 0, said
    assert "rl, seed 0: its worker was lost" in said
    assert (here / "threads").read_text() == "2"
    assert "Resuming after step 2" in (here / "out/logs/rl-seed0.log").read_text()
    assert json.loads((here / "out/study.json").read_text())["errors"] == {}
    assert results("out")[0].keys() == results("unbroken")[0].keys()
    assert results("out")[0]["accuracy.csv"] == results("unbroken")[0]["accuracy.csv"]


def test_an_adaptive_cluster_that_has_no_workers_starts_one(guesser, here):
    from distributed import LocalCluster

    file = study_file(here, set=TINY | {"model": guesser, "stages": "none"}, seeds=[0])
    with LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        cluster.adapt(minimum=0, maximum=1)
        done = cli("ablate", file, "--out", "out", "--scheduler", cluster.scheduler_address)
    assert (done.returncode, "has no workers yet" in done.stderr) == (0, True), done.stderr


def test_a_dry_run_lists_and_writes_nothing(guesser, here):
    listed = cli("ablate", plan(guesser, here), "--dry-run", "--set", "seeds=3,4")
    assert [line.split("  ")[0] for line in listed.stdout.splitlines()[:4]] == [
        f"{arm}, seed {seed}" for arm in ("none", "rl") for seed in (3, 4)
    ]
    assert not (here / "runs").exists()


def test_a_plug_in_beside_the_study_file_reaches_its_runs(guesser, here):
    (here / "elsewhere").mkdir()
    (here / "elsewhere/beside.py").write_text("def always(group):\n    return [1.0] * len(group)\n")
    settings = TINY | {"model": guesser, "grpo.steps": 1, "grpo.advantage": "beside:always"}
    (here / "elsewhere/study.yaml").write_text(json.dumps({"set": settings, "arms": {"mine": None}, "seeds": [0]}))
    done = cli("ablate", "elsewhere/study.yaml")
    assert done.returncode == 0, done.stderr
