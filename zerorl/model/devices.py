"""Find the device that a spec names, or say why torch does not see it and what to do; and send it numbers."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike

from zerorl.errors import ZerorlError
from zerorl.system.progress import say


def find_device(name: str) -> torch.device:
    """`gpu` is CUDA's or Apple's, and `auto` is that or else the CPU."""
    gpu = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    if name == "auto" and not gpu:
        _warn_of_unseen_gpu()
    if name in ("auto", "cpu"):
        return torch.device(gpu if gpu and name == "auto" else "cpu")
    if not gpu and name != "mps":
        raise ZerorlError(f"device={name}, and torch sees no GPU. {why_no_gpu()}\nTo run without one, set device=cpu.")
    device = torch.device(gpu if gpu and name == "gpu" else name)
    if device.type != gpu or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise ZerorlError(f"This machine has no device '{name}'. Set device=auto.")
    return device


def sent(values: ArrayLike, device: torch.device, dtype: DTypeLike = np.int64) -> torch.Tensor:
    """A tensor on `device`. With `torch.tensor`, the host would wait until a GPU has finished all its work."""
    on_host = torch.tensor(np.asarray(values, dtype))
    return on_host.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else on_host.to(device)


def why_no_gpu() -> str:
    """The likely cause, and its fix."""
    if sys.platform == "darwin":
        return "A Mac's GPU needs Apple silicon, macOS 14 or later, and a Python that is built for arm64."
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES is '{visible}', which hides every GPU. Unset it."
    if not (driver := _drivers_cuda()):
        if "COLAB_RELEASE_TAG" in os.environ:
            return "This Colab runtime has none. Choose Runtime, Change runtime type, T4 GPU."
        return "No NVIDIA driver answers. If there is a card, install its driver, or start the container with --gpus."
    if not torch.version.cuda:
        cause = "This torch is built for the CPU only, as pip's is on Windows"
    elif int(torch.version.cuda.partition(".")[0]) > int(driver.partition(".")[0]):
        cause = f"This torch is built for CUDA {torch.version.cuda}, and the driver supports only {driver}"
    else:
        return "The driver answers, so check CUDA_VISIBLE_DEVICES, or restart the machine if the driver is new."
    python = subprocess.list2cmdline([sys.executable]) if os.name == "nt" else shlex.quote(sys.executable)
    return (
        f"{cause}. Install the build for this driver:\n    {python} -m pip install uv\n"
        f"    {python} -m uv pip install --reinstall-package torch --torch-backend auto torch"
    )


def _drivers_cuda() -> str | None:
    """The latest version of CUDA that the driver supports, if there is a driver with a GPU."""
    if not (program := shutil.which("nvidia-smi")):
        return None
    said = subprocess.run([program], capture_output=True, text=True, errors="replace").stdout
    return found[1] if (found := re.search(r"CUDA (?:\w+ )?Version\s*:\s*(\d+\.\d+)", said)) else None


@cache
def _warn_of_unseen_gpu() -> None:
    if "CUDA_VISIBLE_DEVICES" not in os.environ and _drivers_cuda():
        say(f"Warning: this runs on the CPU, since torch does not see the machine's GPU. {why_no_gpu()}")
