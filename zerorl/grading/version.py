"""A digest of the grader: its source and the version of SymPy. It is taken once, as the code is loaded."""

from importlib.metadata import version
from pathlib import Path

from zerorl.system.digests import text_digest

_SOURCES = [file.read_text(encoding="utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))]
GRADER_DIGEST = text_digest(repr([_SOURCES, version("sympy")]))
