"""Execute the training notebook with papermill, and keep the executed copy in the run folder."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from zerorl.errors import ZerorlError
from zerorl.files import shipped, write_text
from zerorl.spec import RunSpec
from zerorl.store import RunFolder


class OwnKernel(AsyncKernelManager):
    """This interpreter, whatever the user has registered under the name python3."""

    latest: Any = None

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)
        OwnKernel.latest = self


@contextmanager
def _ctrl_c_for_the_kernel() -> Iterator[None]:
    """Let Ctrl-C fail the running cell, so that the run records it and papermill winds up as after any error.

    If the kernel is not in a cell it ignores the signal, which is therefore repeated.
    """
    pressed, over = threading.Event(), threading.Event()

    def forward() -> None:
        while pressed.wait() and not over.is_set():
            with suppress(AttributeError, OSError):  # no kernel yet, or none any more
                OwnKernel.latest.provisioner.process.send_signal(signal.SIGINT)
            over.wait(3)

    if os.name != "posix":
        yield
        return
    previous = signal.signal(signal.SIGINT, lambda *_: pressed.set())
    threading.Thread(target=forward, daemon=True).start()
    try:
        yield
    except Exception:
        if pressed.is_set():
            raise KeyboardInterrupt from None
        raise
    finally:
        over.set()
        pressed.set()
        signal.signal(signal.SIGINT, previous)


def execute(spec: RunSpec, folder: RunFolder) -> None:
    """Run `spec` into `folder`. The notebook is given every setting, so its executed copy stands alone."""
    with tempfile.TemporaryDirectory() as scratch, _ctrl_c_for_the_kernel():
        executed = Path(scratch, "train.ipynb")
        try:
            papermill.execute_notebook(
                shipped("notebooks", "04_train.ipynb"),
                executed,
                {"overrides": spec.model_dump(mode="json"), "out": str(folder.path)},
                kernel_name="python3",
                kernel_manager_class=OwnKernel,
                progress_bar=False,
                stderr_file=sys.stderr,
                coalesce_streams=True,
                extra_arguments=["--IPKernelApp.log_level=ERROR"],
            )
        except papermill.PapermillExecutionError as error:
            if error.ename in ("ZerorlError", "DivergedError"):
                raise ZerorlError(error.evalue) from None
            raise
        except DeadKernelError:
            raise ZerorlError(
                "The notebook's kernel died, most often for lack of memory. The same command resumes the run."
            ) from None
        finally:
            _keep(executed, folder, spec)


def _keep(executed: Path, folder: RunFolder, spec: RunSpec) -> None:
    # The folder may turn out to be another writer's, or its disk full. The run's own outcome is then the news.
    if executed.exists() and folder.exists():
        with suppress(ZerorlError), folder.locked():
            folder.check(spec)
            write_text(folder.notebook, executed.read_text(encoding="utf-8"))
