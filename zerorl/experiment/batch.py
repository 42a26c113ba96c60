"""Execute the training notebook with papermill, and keep the executed copy in the run folder."""

import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from zerorl.errors import ZerorlError
from zerorl.experiment.kernel import Kernel
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import shipped, write_json
from zerorl.system.handover import hand_over
from zerorl.system.progress import TERMINAL
from zerorl.system.redaction import redact_values
from zerorl.system.report_links import relink

OUR_ERRORS = ("ZerorlError", "DivergedError", "PluginError")
START_SECONDS = 600  # The kernel imports torch before it answers, which is slow on a network drive.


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
        parameters = {"overrides": settings, "out": str(folder.path), "steps_by_hand": 0}
        try:
            with ExitStack() as closing, _forwarding(interrupts, kernel, folder):
                closing.callback(kernel.close, log)
                _execute_notebook(kernel.ready(variables, log), parameters, executed, log or sys.stderr)
                if is_kept:
                    closing.pop_all()
        finally:
            _keep(executed, folder, settings)


def _execute_notebook(manager: Any, parameters: dict[str, Any], executed: Path, log: TextIO) -> None:
    import papermill  # It takes seconds, which the kernel needs too.
    from nbclient.exceptions import DeadKernelError

    try:
        papermill.execute_notebook(
            shipped("notebooks", "04_train.ipynb"),
            executed,
            parameters,
            kernel_name="python3",
            engine_name="nbclient",
            km=manager,
            start_timeout=START_SECONDS,
            progress_bar=False,
            request_save_on_cell_execute=False,
            stderr_file=log,
            coalesce_streams=True,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename in OUR_ERRORS:
            raise ZerorlError(error.evalue) from None
        raise
    except DeadKernelError:
        raise ZerorlError(
            "The notebook's kernel died, most often for lack of memory. The same command resumes the run."
        ) from None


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
                relink(notebook, lambda report: Path(report.name))
                write_json(folder.notebook, notebook)
