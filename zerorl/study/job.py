"""One run of a study, in a process of its own that stops when whatever started it is gone.

The parent holds the child's standard input open. However the parent ends, the system closes it.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError, brief

GRACE_SECONDS = 30


@dataclass(frozen=True)
class Job:
    label: str
    spec: dict[str, Any]
    out: str
    log: str
    cwd: str
    """Where the spec's relative paths begin."""
    env: dict[str, str]


def run_job(job: Job, env: Mapping[str, str], cancelled: Callable[[], bool]) -> str | None:
    """Why the run failed, or None if it finished."""
    if not Path(job.log).parent.is_dir() or not Path(job.cwd).is_dir():
        return f"This worker cannot see {Path(job.log).parent} and {job.cwd}. Use a shared file system."
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "zerorl.study.job"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=job.cwd,
        env={**os.environ, **job.env, **env},
        start_new_session=True,
        text=True,
    ) as child:
        assert child.stdin
        assert child.stdout
        print(json.dumps(asdict(job)), file=child.stdin, flush=True)
        while child.poll() is None and not cancelled():
            time.sleep(0.1)
        child.stdin.close()
        said = child.stdout.read()
    return None if child.returncode == 0 else said or f"Its process ended with status {child.returncode}."


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def main() -> None:
    job, to_parent = Job(**json.loads(input())), os.dup(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background parent hands it down ignored
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        _run(job)
        return
    except KeyboardInterrupt:
        message = "It was interrupted."
    except ZerorlError as error:
        message = str(error)
    except Exception as error:
        traceback.print_exc()
        message = f"{getattr(error, 'ename', type(error).__name__)}: {getattr(error, 'evalue', brief(error))}"
    with suppress(OSError):
        os.write(to_parent, message[:1000].encode(errors="replace"))
    sys.exit(1)


def _run(job: Job) -> None:
    from zerorl.launch import execute
    from zerorl.shared import turn_at
    from zerorl.spec import RunSpec
    from zerorl.store import RunFolder, sole_writer

    folder = RunFolder(job.out)
    with turn_at(Path(job.log)) as file, file.open("a") as log:  # an earlier attempt may still be winding up
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        with sole_writer(folder.path, GRACE_SECONDS):
            pass
        if not folder.complete():
            execute(RunSpec.model_validate(job.spec), folder)
        folder.checkpoint.unlink(missing_ok=True)  # three times the model's size, and of no more use


if __name__ == "__main__":
    main()
