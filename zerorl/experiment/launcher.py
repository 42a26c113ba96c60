"""The processes of the GRPO stage, one for each GPU.

The run's own process is rank 0. It starts the others with torch's elastic launcher, so this works from a notebook,
unless `torchrun` has started them all. They wait for its order, and then make the calls that it tells them to.
"""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from accelerate.utils import patch_environment

from zerorl.errors import PluginError, ZerorlError
from zerorl.experiment import build
from zerorl.model.distributed import Processes
from zerorl.model.hardware import choose_hardware
from zerorl.model.policy import Policy
from zerorl.plugins.loading import export_plugins
from zerorl.spec.run import RunSpec
from zerorl.system.handover import hand_over
from zerorl.system.torchrun import LONGEST_WAIT, torchrun_place
from zerorl.system.workers import exit_with_parent
from zerorl.train.grpo import GrpoTrainer


def check_devices(processes: int, device_name: str) -> None:
    device, here = choose_hardware(device_name).device, 1 if torchrun_place() else processes
    if device.type != "cpu" and (device.index or (gpus := torch.cuda.device_count()) < here):
        found = f"device={device_name} names one" if device.index else f"this machine has {gpus}"
        raise ZerorlError(
            f"processes={processes} needs a CUDA GPU for each, and {found}. Choose them with CUDA_VISIBLE_DEVICES."
        )


@contextmanager
def open_trainer(policy: Policy, spec: RunSpec) -> Iterator[GrpoTrainer]:
    """A trainer whose sampling and updates are shared among `spec.processes` processes while this lasts."""
    if spec.processes == 1 and not spec.sharded:
        yield GrpoTrainer(build.grpo_components(spec, policy))
        return
    place = torchrun_place()
    with nullcontext(place.store()) if place else _local_workers(policy, spec) as store:
        if place:
            store.set("plugins", export_plugins(spec.user_code))
            _give_order(store, policy, spec)
        with _process_group(store, 0, policy, spec) as trainer:
            yield trainer
            trainer.learner.finish()
            policy.processes.broadcast_call("stop")


def serve(store: Any, rank: int, gpu: int) -> None:
    """The worker loop for ranks above 0. An empty order says that the run has no GRPO steps to take."""
    if not (settings := json.loads(store.get("order"))):
        return
    with tempfile.TemporaryDirectory() as scratch:
        if store.check(["plugins"]):
            os.environ |= hand_over(store.get("plugins"), Path(scratch))
        if choose_hardware(settings["device"]).device.type == "cuda":
            settings["device"] = f"cuda:{gpu}"
            torch.cuda.set_device(gpu)
        spec = RunSpec.model_validate(settings)
        policy = build.load_policy(spec)
        store.add("ready", 1)
        with _process_group(store, rank, policy, spec) as trainer:
            calls: dict[str, Any] = {"generate": trainer.generator.generate, "update": trainer.update}
            while (call := policy.processes.receive_call())[0] != "stop":
                method, arguments = call
                (calls.get(method) or getattr(trainer.learner, method))(*arguments)


def dismiss(store: Any) -> None:
    """Let the processes go that are still waiting for an order."""
    store.compare_set("order", "", "null")


def _give_order(store: Any, policy: Policy, spec: RunSpec) -> None:
    # The model is the one that this stage began from, which after SFT is not the spec's own.
    own = {"model": policy.source, "precision": policy.hardware.precision}
    store.set("order", json.dumps(spec.model_dump(mode="json") | own))


@contextmanager
def _process_group(store: Any, rank: int, policy: Policy, spec: RunSpec) -> Iterator[GrpoTrainer]:
    backend = "gloo" if policy.hardware.device.type == "cpu" else "nccl"
    dist.init_process_group(backend, store=dist.PrefixStore("group", store), rank=rank, world_size=spec.processes)
    try:
        policy.processes = Processes(rank, spec.processes, dist.new_group(backend="gloo", timeout=LONGEST_WAIT))
        yield GrpoTrainer(build.grpo_components(spec, policy))
    finally:
        policy.processes = Processes()
        dist.destroy_process_group()


@contextmanager
def _local_workers(policy: Policy, spec: RunSpec) -> Iterator[Any]:
    """The processes meet in a file and talk over the loopback interface, so no port is open to the network."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(patch_environment(gloo_socket_ifname=loopback, nccl_socket_ifname=loopback))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, torch.get_num_threads() // spec.processes))
        store = dist.FileStore(str(folder / "store"))
        if spec.processes == 1:
            yield store
            return
        _give_order(store, policy, spec)
        workers = _start(folder, spec.processes, hand_over(export_plugins(spec.user_code), folder))
        stack.callback(workers.close)
        try:
            while store.add("ready", 0) < spec.processes - 1:
                _raise_if_failed(workers, 0.2)
            yield store
        except RuntimeError:  # This is what a collective call raises when its peer is gone.
            _raise_if_failed(workers, 5)
            raise


def _start(folder: Path, processes: int, env: dict[str, str]) -> Any:
    for logger in ("torch.distributed.elastic", "torch.distributed.elastic.multiprocessing.api"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)  # On macOS, even the import logs a warning.
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, Std, start_processes

    command = ("-P", "-m", __name__, str(folder / "store"), str(torch.get_num_threads()), str(os.getpid()))
    arguments = {rank - 1: (*command, str(rank)) for rank in range(1, processes)}
    envs = dict.fromkeys(arguments, env)
    logs = DefaultLogsSpecs(str(folder / "logs"), redirects=Std.ERR)
    with ThreadPoolExecutor(1) as thread:  # From the main thread, the launcher would take over Ctrl-C.
        return thread.submit(start_processes, "grpo", sys.executable, arguments, envs, logs).result()


def _raise_if_failed(workers: Any, seconds: float) -> None:
    if (result := workers.wait(seconds, period=0.1)) and result.failures:
        index, failure = max(result.failures.items(), key=lambda item: item[1].exitcode)
        said = Path(result.stderrs[index]).read_text(errors="replace").strip().splitlines()[-1:]
        cause = said[0][:300] if said and failure.exitcode > 0 else "it was killed, most often for lack of memory"
        kind = PluginError if "PluginError" in cause else ZerorlError
        raise kind(f"Process {index + 1} of the run ended: {cause.rstrip('.')}.\nThe same command resumes the run.")


if __name__ == "__main__":
    threads, parent, own_rank = map(int, sys.argv[2:])
    exit_with_parent(parent)
    torch.set_num_threads(threads)
    serve(dist.FileStore(sys.argv[1]), own_rank, own_rank)
