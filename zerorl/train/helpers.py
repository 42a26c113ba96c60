"""Further processes for the GRPO stage, one for each GPU, joined through accelerate.

The run's own process starts them, so this works from a notebook and needs no launcher. Each holds a whole model and
optimiser, and only the leader writes to the run folder.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import torch
from accelerate import PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import patch_environment

from zerorl.errors import ZerorlError
from zerorl.policy.hardware import choose_hardware
from zerorl.policy.model import load_policy
from zerorl.policy.sampling import sample
from zerorl.policy.team import Team
from zerorl.spec import RunSpec
from zerorl.train.checkpoint import load_checkpoint
from zerorl.train.grpo import Grpo

PATIENCE = timedelta(hours=6)  # the longest that one process may be ahead of another


def check_devices(spec: RunSpec) -> None:
    device = choose_hardware(spec.device).device
    if device.type != "cpu" and (device.index or (gpus := torch.cuda.device_count()) < spec.processes):
        found = f"device={spec.device} names one" if device.index else f"this machine has {gpus}"
        raise ZerorlError(
            f"processes={spec.processes} needs a CUDA GPU for each, and {found}. Choose them with CUDA_VISIBLE_DEVICES."
        )


@contextmanager
def helped(trainer: Grpo, checkpoint: Path) -> Iterator[None]:
    """While this lasts, the policy's sampling and the trainer's updates are shared among `spec.processes`."""
    policy, size = trainer.policy, trainer.spec.processes
    if size == 1:
        yield
        return
    on_gpus, threads = policy.hardware.device.type == "cuda", torch.get_num_threads()
    helpers: dict[Path, subprocess.Popen[str]] = {}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(max(1, threads // size))
        for rank in range(1, size):
            # The model is the one that this stage began from: after SFT, not the spec's own.
            changes = {"model": policy.model.name_or_path, "device": f"cuda:{rank}" if on_gpus else "cpu"}
            order = [
                trainer.spec.model_dump(mode="json") | changes,
                str(checkpoint),
                rank,
                scratch,
                torch.get_num_threads(),
            ]
            log = Path(scratch, f"{rank}.log")
            command = [sys.executable, "-P", "-m", __name__, json.dumps(order)]
            helper = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stderr=stack.enter_context(log.open("w")),
                text=True,
                start_new_session=True,
            )
            helpers[log] = stack.enter_context(helper)
            stack.callback(helper.kill)
        try:
            while not all(log.with_suffix(".ready").exists() for log in helpers):
                _check(helpers, 0.1)
            with _joined(trainer, 0, scratch):
                yield
        except RuntimeError:  # what a collective call raises when its peer is gone
            _check(helpers, 2)
            raise


def _check(helpers: dict[Path, "subprocess.Popen[str]"], wait: float) -> None:
    time.sleep(wait)
    for log, helper in helpers.items():
        if helper.poll() is not None:
            said = log.read_text(errors="replace").strip().splitlines()[-1:] if helper.returncode > 0 else []
            cause = said[0][:300].rstrip(".") if said else "it was killed, most often for lack of memory"
            raise ZerorlError(f"Process {log.stem} of the run ended: {cause}.\nThe same command resumes the run.")


@contextmanager
def _joined(trainer: Grpo, rank: int, scratch: str) -> Iterator[Team]:
    """The processes meet in a file and talk over the loopback interface, so no port is open to the network."""
    policy, size = trainer.policy, trainer.spec.processes
    on_cpu, loopback = policy.hardware.device.type == "cpu", "lo0" if sys.platform == "darwin" else "lo"
    place = {"rank": rank, "local_rank": rank, "world_size": size, "local_world_size": size}
    before = dict(os.environ)
    try:
        with patch_environment(**place, gloo_socket_ifname=loopback, nccl_socket_ifname=loopback):
            meeting = Path(scratch, "meeting").as_uri()
            torch.distributed.init_process_group(
                "gloo" if on_cpu else "nccl", meeting, PATIENCE, world_size=size, rank=rank
            )
            AcceleratorState._reset_state(reset_partial_state=True)  # an SFT stage leaves that of one process
            os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))  # or accelerate picks its own
            state = PartialState(cpu=on_cpu)
        policy.team = Team(state.process_index, state.num_processes)
        yield policy.team
    finally:
        policy.team = Team()
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        AcceleratorState._reset_state(reset_partial_state=True)
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def _end_with_leader() -> None:
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    settings, checkpoint, rank, scratch, threads = json.loads(sys.argv[1])
    threading.Thread(target=_end_with_leader, daemon=True).start()
    torch.set_num_threads(threads)
    spec = RunSpec.model_validate(settings)
    trainer = Grpo(load_policy(spec), spec)
    load_checkpoint(Path(checkpoint), trainer)
    Path(scratch, f"{rank}.ready").touch()
    with _joined(trainer, rank, scratch) as team:
        while True:
            name, arguments, options = team.listen()
            if name == "sample":
                sample(trainer.policy, *arguments, **options)
            else:
                trainer.update(*arguments)


if __name__ == "__main__":
    main()
