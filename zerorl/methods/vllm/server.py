"""Start `vllm serve` beside the trainer, on a private socket, and end it with the run."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from zerorl.extend import RunSpec, ZerorlError
from zerorl.extend.system import exit_with_parent, say
from zerorl.methods.vllm import VllmSpec

if TYPE_CHECKING:
    from zerorl.extend.training import Policy

ENVIRONMENT = {
    "VLLM_SERVER_DEV_MODE": "1",  # It opens the routes for sleeping and for reloading weights.
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


class ServerError(ZerorlError):
    """The server failed, or is gone."""


def check_settings(vllm: VllmSpec) -> None:
    """Find the server, or the command that starts one, before any weights load."""
    if (folder := vllm.weights_folder) and not Path(folder).is_dir():
        raise ZerorlError(f"vllm.weights_folder is {folder}, and there is no such folder.")
    if not vllm.url:
        find_vllm()
    elif not _answers(vllm.url):
        raise ZerorlError(f"No vLLM server answers at {vllm.url}. Start it, or correct vllm.url.")


def connect(url: str | None, socket: str | None, **options: Any) -> httpx.Client:
    """No connection is kept idle, since the server may close one just as it is used again."""
    transport = httpx.HTTPTransport(uds=socket, limits=httpx.Limits(max_keepalive_connections=0))
    return httpx.Client(base_url=url or "http://localhost", transport=transport, **options)


def find_vllm() -> str:
    """The command of this environment or, since it may have an environment of its own, the one on the PATH."""
    if command := shutil.which("vllm", path=Path(sys.executable).parent) or shutil.which("vllm"):
        return command
    raise ZerorlError("generator=vllm needs vLLM: pip install 'zerorl[vllm]'. Or set vllm.url to a running server.")


@contextmanager
def serving(policy: "Policy", spec: RunSpec) -> Iterator[str]:
    """The path of the socket, once the server answers on it."""
    with tempfile.TemporaryDirectory() as folder, open(log := Path(folder, "log"), "wb") as output:
        socket = str(Path(folder, "socket"))
        options, env = _options(policy, spec)
        command = [sys.executable, "-P", "-m", __name__, str(os.getpid()), find_vllm(), "serve", *options]
        say("Starting vLLM.")
        server = subprocess.Popen(
            [*command, "--uds", socket], stdout=output, stderr=output, env=os.environ | env, start_new_session=True
        )
        try:
            while not _answers(socket=socket):
                if server.poll() is not None:
                    raise ZerorlError(f"vLLM did not start: {_cause(log)}")
                time.sleep(0.5)
            try:
                yield socket
            except ServerError as error:
                raise ZerorlError(f"{error}\nIts log says: {_cause(log)}") from error
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _cause(log: Path) -> str:
    """The first exception in the log, since the later ones follow from it."""
    lines = log.read_text(errors="replace").strip().splitlines() or ["nothing"]
    errors = (re.search(r"\w+(Error|Exception)(: .*|$)", line) for line in lines if "WARNING" not in line)
    return next((error[0] for error in errors if error), lines[-1])[:400]


def _options(policy: "Policy", spec: RunSpec) -> tuple[list[str], dict[str, str]]:
    """Its arguments and its environment. Awake, it takes the part of the GPU that the trainer can do without."""
    import torch

    from zerorl.extend.training import least_memory

    hardware = policy.hardware
    options = [policy.model.name_or_path, "--dtype", hardware.precision, "--max-model-len", "auto"]
    options += ["--logprobs-mode", "processed_logprobs", "--disable-uvicorn-access-log"]
    if hardware.device.type != "cuda":
        options += ["--no-enable-chunked-prefill"]  # On a CPU, a seeded request fails if its prompt is read in parts.
        return [*options, "--enforce-eager", "--kv-cache-memory-bytes", str(2**30)], ENVIRONMENT
    torch.cuda.empty_cache()
    share = max(0.1, 0.9 - least_memory(spec, hardware) / hardware.total_memory())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count()))))
    gpu = {"CUDA_VISIBLE_DEVICES": visible.split(",")[hardware.device.index or 0]}
    return [*options, "--enable-sleep-mode", "--gpu-memory-utilization", f"{share:.2f}"], ENVIRONMENT | gpu


def _answers(url: str | None = None, socket: str | None = None) -> bool:
    with suppress(httpx.TransportError, httpx.InvalidURL), connect(url, socket) as client:
        return client.get("/health").is_success
    return False


if __name__ == "__main__":  # This process stays between the two, so that vLLM does not outlive a run that is killed.
    exit_with_parent(int(sys.argv[1]))
    sys.exit(subprocess.call(sys.argv[2:]))
