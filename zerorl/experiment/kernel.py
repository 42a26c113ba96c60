"""The Jupyter kernel that is a run's process. Jupyter ends it when the process that started it is gone."""

import os
import tempfile
from collections.abc import Mapping
from typing import IO, Any, TextIO

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

PRELOAD = "import gc; gc.disable(); import zerorl.steps, zerorl.widgets; gc.freeze(); gc.enable()"
"""The kernel imports while its parent does. Frozen, the libraries' objects are left out of every garbage collection."""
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
        self.is_used = False
        self.output: IO[str] | None = None
        """What a kernel that was started before it had a log writes outside its cells, such as why it crashed."""

    def warm_up(self) -> None:
        """Start importing now, while the caller checks its runs."""
        self.output = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._start({}, self.output)

    def ready(self, env: Mapping[str, str], log: TextIO | None) -> Any:
        """The manager of a kernel with no variables. `env` and `log` are for one that has to be started."""
        if self.manager and run_sync(self.manager.is_alive)():
            if self.is_used:
                self._call("reset")
        else:
            self.close()
            self._start(env, log)
        self.is_used = True
        return self.manager

    def _start(self, env: Mapping[str, str], log: IO[str] | None) -> None:
        self.is_used = False
        # Whatever the user has registered under the name python3 is passed over.
        self.manager = _Manager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        self.manager.shutdown_wait_time = SHUTDOWN_SECONDS
        run_sync(self.manager.start_kernel)(
            env={**os.environ, **self.env, **env},
            cwd=self.cwd,
            stdout=log,
            stderr=log,
            extra_arguments=[
                "--IPKernelApp.log_level=CRITICAL",
                # Colab's configuration of the machine names a class that only its own Python has.
                "--IPKernelApp.kernel_class=ipykernel.ipkernel.IPythonKernel",
                f"--IPKernelApp.code_to_run={PRELOAD}",
                "--HistoryManager.hist_file=:memory:",
            ],
        )

    def close(self, log: TextIO | None = None) -> None:
        """On Jupyter's own request to shut down, a kernel would wait 15 seconds for loky's resource trackers."""
        if self.manager:
            if not self.is_used:
                self.manager.provisioner.process.kill()
            elif run_sync(self.manager.is_alive)():
                self._call("ask_exit")
            manager, self.manager = self.manager, None
            run_sync(manager.finish_shutdown)()
            manager.close_client()
            run_sync(manager.cleanup_resources)()
        if self.output:
            with self.output as output:
                output.seek(0)
                if log:
                    log.write(output.read())
            self.output = None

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
