"""One run of a study, as something that can be sent to another thread or machine and carried out there."""

import json
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError, brief
from zerorl.store.run_folder import SHARDS, RunFolder
from zerorl.system.files import remove, write_text
from zerorl.system.locks import exclusive, sole_writer
from zerorl.system.redaction import redact

GRACE_SECONDS = 30  # An earlier attempt at the run may take this long to wind up.


@dataclass(frozen=True)
class Job:
    label: str
    spec: dict[str, Any]
    """The spec as JSON."""
    last_step: int
    waits_for_teacher: bool
    """Whether it learns from the model of another arm."""
    out: str
    log: str
    cwd: str
    """Where the spec's relative paths begin."""
    env: dict[str, str]
    plugins: bytes
    """The user's code, from `export_plugins`."""


class JobRunner:
    """Carries out jobs one after another, in a kernel that stays warm. `env` gives it its cores and its GPU."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.kernel: Any = None

    def warm_up(self) -> None:
        """For jobs of this process, whose folder and environment the kernel inherits."""
        from zerorl.experiment.kernel import Kernel

        self.kernel = Kernel(env=self.env)
        self.kernel.warm_up()

    def run(self, job: Job, interrupts: Callable[[], int]) -> str | None:
        """Why the run failed, or None if it finished."""
        from zerorl.experiment.kernel import Kernel

        self.kernel = self.kernel or Kernel(job.cwd, {**job.env, **self.env})
        return _run(job, self.kernel, interrupts)

    def close(self) -> None:
        if self.kernel:
            self.kernel.close()


def _run(job: Job, kernel: Any, interrupts: Callable[[], int]) -> str | None:
    from zerorl.experiment.batch import execute

    if not Path(job.log).parent.is_dir() or not Path(job.cwd).is_dir():
        return f"This worker cannot see {Path(job.log).parent} and {job.cwd}. Use a shared file system."
    spec, folder = job.spec, RunFolder(job.out)
    with (
        exclusive(Path(job.log)) as file,
        _redacting(file, spec),
        file.open("a", encoding="utf-8", errors="backslashreplace") as log,
    ):
        try:
            with sole_writer(folder.path, GRACE_SECONDS):
                pass
            if not folder.complete(job.last_step):
                execute(spec, folder, job.plugins, interrupts, log, kernel)
        except KeyboardInterrupt:
            return "It was interrupted."
        except ZerorlError as error:
            return str(error)[:1000]
        except Exception as error:
            traceback.print_exc(file=log)
            return f"{getattr(error, 'ename', type(error).__name__)}: {getattr(error, 'evalue', brief(error))}"[:1000]
    if not spec["keep_checkpoints"]:
        folder.checkpoint.unlink(missing_ok=True)  # It is three times the model's size, and serves only to go on.
        remove(folder.path / SHARDS)
    return None


@contextmanager
def _redacting(log: Path, spec: dict[str, Any]) -> Iterator[None]:
    """The run's process writes to the log directly, and a plug-in may print anything."""
    try:
        yield
    finally:
        with suppress(OSError, ZerorlError):
            text = log.read_text(encoding="utf-8", errors="replace")
            if (redacted := redact(text, json.dumps(spec, ensure_ascii=False))) != text:
                write_text(log, redacted)
