"""Execute the training notebook with papermill, and keep the executed copy in the run folder."""

import sys
import tempfile
from contextlib import suppress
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

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)


def execute(spec: RunSpec, folder: RunFolder) -> None:
    """Run `spec` into `folder`. The notebook is given every setting, so its executed copy stands alone."""
    with tempfile.TemporaryDirectory() as scratch:
        executed = Path(scratch, "train.ipynb")
        try:
            papermill.execute_notebook(
                shipped("notebooks", "train.ipynb"),
                executed,
                {"overrides": spec.model_dump(mode="json"), "out": str(folder.path)},
                kernel_name="python3",
                kernel_manager_class=OwnKernel,
                progress_bar=False,
                stderr_file=sys.stderr,
                coalesce_streams=True,
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],  # on Ctrl-C it logs its own closed sockets
            )
        except papermill.PapermillExecutionError as error:
            if error.ename in ("ZerorlError", "DivergedError"):
                raise ZerorlError(error.evalue) from None
            if error.ename == "KeyboardInterrupt":
                raise KeyboardInterrupt from None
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
