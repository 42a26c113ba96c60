"""The sandboxes that this machine can run."""

import shutil

import pytest

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
SANDBOXES = ["monty", pytest.param("bubblewrap", marks=needs_bubblewrap)]
