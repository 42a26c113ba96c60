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
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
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


class _Manager(AsyncKernelManager):
    """papermill leaves its client open if the kernel is not its own, so each is closed when the next is made."""

    last_client: Any = None

    def client(self, **options: Any) -> Any:
        self.close_client()
        self.last_client = super().client(**options)
        return self.last_client

    def close_client(self) -> None:
        if self.last_client:
            self.last_client.stop_channels()
        self.last_client = None


class Kernel:
    """A kernel of this interpreter that outlasts a run, so that the next one need not import torch again."""

    def __init__(self, cwd: str | None = None, env: Mapping[str, str] | None = None) -> None:
        self.cwd, self.env = cwd, dict(env or {})
        self.manager: Any = None

    def ready(self, env: Mapping[str, str], log: TextIO | None) -> Any:
        """The manager of a kernel with no variables. `env` and `log` are for one that has to be started."""
        if self.manager and run_sync(self.manager.is_alive)():
            self._call("reset")
            return self.manager
        self.close()
        # Whatever the user has registered under the name python3 is passed over.
        self.manager = _Manager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        self.manager.shutdown_wait_time = SHUTDOWN_SECONDS
        run_sync(self.manager.start_kernel)(
            env={**os.environ, **self.env, **env},
            cwd=self.cwd,
            stdout=log,
            stderr=log,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL", "--HistoryManager.hist_file=:memory:"],
        )
        return self.manager

    def close(self) -> None:
        """On Jupyter's own request to shut down, a kernel would wait 15 seconds for loky's resource trackers."""
        if self.manager:
            if run_sync(self.manager.is_alive)():
                self._call("ask_exit")
            manager, self.manager = self.manager, None
            run_sync(manager.finish_shutdown)()
            manager.close_client()
            run_sync(manager.cleanup_resources)()

    def _call(self, method: str) -> None:
        """Call a method of the kernel's IPython. A kernel that does not answer is killed."""
        client = self.manager.blocking_client()
        client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        try:
            client.execute(f"get_ipython().{method}()", silent=True, reply=True, timeout=SHUTDOWN_SECONDS)
        except TimeoutError:
            self.manager.provisioner.process.kill()
        finally:
            client.stop_channels()


def execute(
    settings: dict[str, Any],
    folder: RunFolder,
    plugins: bytes,
    interrupts: Callable[[], int],
    log: TextIO | None = None,
    kernel: Kernel | None = None,
) -> None:
    """Run a dumped spec into `folder`. The notebook is given every setting, so its executed copy stands alone.

    `plugins` is what `export_plugins` gave. The kernel is interrupted each time that the count `interrupts()` rises.
    A `kernel` that is given stays alive after a good run, unless that had plug-ins, which may leave state in it.
    """
    is_kept, kernel = bool(kernel) and not plugins, kernel or Kernel()
    with tempfile.TemporaryDirectory() as scratch:
        executed = Path(scratch, "train.ipynb")
        variables = hand_over(plugins, Path(scratch)) if plugins else {}
        variables |= {TERMINAL: "1"} if not log and sys.stderr.isatty() else {}
        if plugins:
            kernel.close()
        try:
            with ExitStack() as closing, _forwarding(interrupts, kernel, folder):
                closing.callback(kernel.close)
                papermill.execute_notebook(
                    shipped("notebooks", "04_train.ipynb"),
                    executed,
                    {"overrides": settings, "out": str(folder.path), "steps_by_hand": 0},
                    kernel_name="python3",
                    km=kernel.ready(variables, log),
                    progress_bar=False,
                    stderr_file=log or sys.stderr,
                    coalesce_streams=True,
                )
                if is_kept:
                    closing.pop_all()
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
def _forwarding(interrupts: Callable[[], int], kernel: Kernel, folder: RunFolder) -> Iterator[None]:
    """A kernel ignores a signal between cells, so it is repeated. It is not while the run may be saving its step."""
    over = threading.Event()

    def forward() -> None:
        sent = 0
        while not over.wait(1 if sent else 0.1):
            if interrupts() > sent or (sent and not folder.busy()):
                sent = interrupts()
                with suppress(AttributeError, OSError):  # There is no kernel yet, or none any more.
                    kernel.manager.provisioner.process.send_signal(signal.SIGINT)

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
