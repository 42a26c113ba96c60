"""The tiny settings, the command, and files of JSON lines."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
HAS_METHODS = (ROOT / "zerorl/methods").is_dir()
"""The core's tests pass without that folder. Those that need it are in `methods/`, or have this mark."""
needs_methods = pytest.mark.skipif(not HAS_METHODS, reason="zerorl/methods has been deleted")
CHROMIUM_FLAGS = "--no-sandbox --disable-gpu --disable-quic --disable-background-networking --disable-component-update"
TINY = {
    "device": "cpu",
    "max_new_tokens": 4,
    "checkpoint_every": 2,
    "data.levels": 1,
    "data.size": 100,
    "data.heldout": 16,
    "grpo.steps": 5,
    "grpo.learning_rate": 1e-3,
    "grpo.prompts_per_step": 4,
    "eval.every": 2,
    "eval.shots": 1,
}


def wait_for(condition, process=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.05)


@contextmanager
def jupyter_server(arguments, cwd, env, page):
    """The address of `page` on a server that `python -m` starts. `env` must give it a JUPYTER_RUNTIME_DIR."""
    runtime = Path(env["JUPYTER_RUNTIME_DIR"])
    command = [sys.executable, "-m", *arguments, "--ip=127.0.0.1", "--no-browser", "--allow-root"]
    with subprocess.Popen(command, cwd=cwd, env=env) as server:
        try:
            wait_for(lambda: any(runtime.glob("??server-*-open.html")), server)
            info = json.loads(next(runtime.glob("??server-*.json")).read_text())
            yield f"{info['url']}{page}?token={info['token']}"
        finally:
            server.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def command(*arguments):
    return [sys.executable, "-m", "zerorl", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def untimed(folder):
    rows = read_lines(Path(folder) / "metrics.jsonl")
    return [{key: value for key, value in row.items() if not key.startswith("time/")} for row in rows]
