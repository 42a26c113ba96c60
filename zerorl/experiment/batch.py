"""Execute the training notebook with papermill, and keep the executed copy in the run folder.

The notebook's kernel is the run's process. Jupyter ends it when the process that started it is gone.
"""

import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from zerorl.errors import ZerorlError
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import shipped, write_json
from zerorl.system.handover import hand_over
from zerorl.system.progress import TERMINAL
from zerorl.system.redaction import redact_values

OUR_ERRORS = ("ZerorlError", "DivergedError", "PluginError")
SHUTDOWN_SECONDS = 30
"""Jupyter's 5 are too few on a busy machine, and a kernel that is cut short leaves warnings of leaked semaphores."""


def execute(
    settings: dict[str, Any],
    folder: RunFolder,
    plugins: bytes,
    interrupts: Callable[[], int],
    log: TextIO | None = None,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
) -> None:
    """Run a dumped spec into `folder`. The notebook is given every setting, so its executed copy stands alone.

    `plugins` is what `export_plugins` gave. The kernel is interrupted each time that the count `interrupts()` rises.
    """
    with tempfile.TemporaryDirectory() as scratch:
        executed, kernels = Path(scratch, "train.ipynb"), list[Any]()
        variables = {**os.environ, **(env or {}), **hand_over(plugins, Path(scratch))}
        variables |= {TERMINAL: "1"} if not log and sys.stderr.isatty() else {}

        class OwnKernel(AsyncKernelManager):
            """This interpreter, whatever the user has registered under the name python3."""

            def __init__(self, **options: Any) -> None:
                super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)
                self.shutdown_wait_time = SHUTDOWN_SECONDS
                kernels.append(self)

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                await super().start_kernel(**options | {"env": variables, "cwd": cwd, "stdout": log, "stderr": log})

        try:
            with _forwarding(interrupts, kernels, folder):
                papermill.execute_notebook(
                    shipped("notebooks", "04_train.ipynb"),
                    executed,
                    {"overrides": settings, "out": str(folder.path), "steps_by_hand": 0},
                    kernel_name="python3",
                    kernel_manager_class=OwnKernel,
                    progress_bar=False,
                    stderr_file=log or sys.stderr,
                    coalesce_streams=True,
                    # Shutting a kernel down interrupts it first, which it may log as an error after a good run.
                    extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
                )
        except papermill.PapermillExecutionError as error:
            if error.ename in OUR_ERRORS:
                raise ZerorlError(error.evalue) from None
            raise
        except DeadKernelError:
            raise ZerorlError(
                "The notebook's kernel died, most often for lack of memory. The same command resumes the run."
            ) from None
        finally:
            _keep(executed, folder, settings)


@contextmanager
def counting_interrupts() -> Iterator[Callable[[], int]]:
    """Count presses of Ctrl-C in place of raising them, so that papermill winds up as it does after any error."""
    presses: list[object] = []
    previous = signal.signal(signal.SIGINT, lambda *_: presses.append(None) if os.name == "posix" else sys.exit(130))
    try:
        yield lambda: len(presses)
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def _forwarding(interrupts: Callable[[], int], kernels: list[Any], folder: RunFolder) -> Iterator[None]:
    """A kernel ignores a signal between cells, so it is repeated. It is not while the run may be saving its step."""
    over = threading.Event()

    def forward() -> None:
        sent = 0
        while not over.wait(1 if sent else 0.1):
            if interrupts() > sent or (sent and not folder.busy()):
                sent = interrupts()
                with suppress(AttributeError, IndexError, OSError):  # There is no kernel yet, or none any more.
                    kernels[-1].provisioner.process.send_signal(signal.SIGINT)

    threading.Thread(target=forward, daemon=True).start()
    try:
        yield
    except Exception:
        if interrupts():
            raise KeyboardInterrupt from None
        raise
    finally:
        over.set()


def _keep(executed: Path, folder: RunFolder, settings: dict[str, Any]) -> None:
    # The folder may turn out to be another writer's, or its disk full. The run's own outcome is then the news.
    if executed.exists() and folder.exists():
        with suppress(ZerorlError), folder.locked():
            if folder.spec().model_dump(mode="json") == settings:
                notebook = json.loads(executed.read_text(encoding="utf-8"))
                for cell in (cell for cell in notebook["cells"] if "outputs" in cell):
                    cell["outputs"] = redact_values(cell["outputs"], json.dumps(settings, ensure_ascii=False))
                write_json(folder.notebook, notebook)
