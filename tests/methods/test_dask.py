"""The dispatcher against a made-up cluster. `study/test_ablate.py` has a real one."""

from types import SimpleNamespace

import pytest

from zerorl.methods.dask import executor


class Cluster:
    """A Dask client whose workers, two on one machine, each disappear once they are given a job."""

    status = "running"

    def __init__(self):
        self.ports, self.slots = [1, 2], []

    def nthreads(self):
        return {f"tcp://node:{port}": 1 for port in self.ports}

    def submit(self, function, job=None, slot=None, workers=(), **_):
        if job:
            self.slots.append(slot)
            self.ports = [port + 2 * workers[0].endswith(f":{port}") for port in self.ports]
        return SimpleNamespace(status="pending", cancel=lambda: None)


@pytest.mark.parametrize("checkpoints", [0, 5])
def test_on_a_cluster_only_losses_without_progress_fail_a_run(monkeypatch, checkpoints):
    cluster, job = Cluster(), SimpleNamespace(label="a")
    monkeypatch.setattr(executor.time, "sleep", lambda _: None)
    monkeypatch.setattr(executor, "_progress", lambda _: min(len(cluster.slots), checkpoints))
    ((_, why),) = [end for ended in executor._dispatch(cluster, [job]) for end in ended]
    assert (len(cluster.slots), "3 times in a row" in why) == (checkpoints + 3, True)


def test_dask_workers_on_one_machine_take_different_gpus(monkeypatch):
    cluster, spec = Cluster(), {"device": "auto", "processes": 1}
    jobs = [SimpleNamespace(label=label, spec=spec) for label in "ab"]
    monkeypatch.setattr(executor, "_progress", lambda _: 0)
    monkeypatch.setattr(executor, "visible_gpus", lambda: ["0", "1"])
    next(executor._dispatch(cluster, jobs))
    assert [executor._own_gpus(jobs[0], slot)["CUDA_VISIBLE_DEVICES"] for slot in cluster.slots] == ["0", "1"]
