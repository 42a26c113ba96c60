"""The two sandboxes that run a model's Python. Each call starts afresh, with no network and none of the user's files.

A limit that is passed is reported in fixed words, and random numbers are seeded, so that a rollout can be repeated.
"""

import ast
import datetime
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from zerorl.extend import ToolResult, ZerorlError, brief
from zerorl.extend.system import REQUIREMENTS, WALL_FACTOR, run_python
from zerorl.methods.tools.spec import ToolSpec

Sandbox = Callable[[str], ToolResult]


@contextmanager
def open_sandbox(spec: ToolSpec) -> Iterator[Sandbox]:
    """The sandbox that `tool.sandbox` names, once it has run a line of code. It may be called from several threads."""
    with ExitStack() as stack:
        try:
            run = stack.enter_context(_monty(spec)) if spec.sandbox == "monty" else _bubblewrap(spec)
            if (trial := run("print(6 * 7)")).output.strip() != "42":
                raise OSError(trial.output)
        except (ImportError, OSError, RuntimeError) as error:
            raise ZerorlError(
                f"The sandbox {spec.sandbox} does not start, and the model's code never runs without one: "
                f"{brief(error)}.\n{_FIXES[spec.sandbox]}"
            ) from error
        yield lambda code: run(printing_last_value(code))


_FIXES = {
    "monty": "Install it with pip install pydantic-monty, or set tool.sandbox=bubblewrap.",
    "bubblewrap": f"{REQUIREMENTS} Or set tool.sandbox=monty.",
}


def printing_last_value(code: str) -> str:
    """As in a notebook, a last line that is an expression shows its value. This only parses the code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            *body, last = ast.parse(code).body
        if isinstance(last, ast.Expr):
            return "\n".join(
                [*map(ast.unparse, body), f"_ = ({ast.unparse(last.value)})", "if _ is not None: print(_)"]
            )
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass  # The sandbox will say what is wrong.
    return code


def _result(spec: ToolSpec, printed: str, error: str = "") -> ToolResult:
    if error.startswith("TimeoutError"):
        error = f"TimeoutError: the code ran for more than {spec.seconds} s."
    elif error.startswith("MemoryError"):
        error = f"MemoryError: the code needs more than {spec.memory_mb} MB."
    return ToolResult("python", "\n".join(filter(None, [printed.rstrip(), error])), bool(error))


@contextmanager
def _monty(spec: ToolSpec) -> Iterator[Sandbox]:
    """Monty has no way to the operating system but through its host, and this host offers none."""
    import pydantic_monty as monty

    limits = monty.ResourceLimits(max_feed_duration_secs=spec.seconds, max_memory=spec.memory_mb * 2**20)
    policy = monty.OSPolicy(sleep="zero", random_start={"seed": 0}, datetime=datetime.datetime(2025, 1, 1))

    def run(code: str) -> ToolResult:
        printed = ""

        def collect(stream: str, text: str) -> None:
            nonlocal printed
            printed += text[: spec.output_chars + 2]
            if len(printed) > spec.output_chars + 1:
                raise OSError("too much output")

        try:
            with pool.checkout(limits=limits, os_policy=policy) as session:
                session.feed_run(code, print_callback=collect)
        except monty.MontyCrashedError as error:
            return _result(spec, printed, "TimeoutError" if error.timed_out else "Error: the interpreter crashed.")
        except monty.MontySyntaxError as error:
            return _result(spec, printed, f"SyntaxError: {error}")
        except monty.MontyError as error:
            return _result(spec, printed, str(error))
        return _result(spec, printed)

    on_linux = sys.platform == "linux"  # Elsewhere Monty has no processor clock.
    with monty.Monty(execution_clock="cpu" if on_linux else "wall", request_timeout=WALL_FACTOR * spec.seconds) as pool:
        yield run


def _bubblewrap(spec: ToolSpec) -> Sandbox:
    limits = (spec.seconds, spec.memory_mb, spec.output_chars)
    return lambda code: _result(spec, *run_python(code, *limits, packages=("sympy", "mpmath", "numpy"), files={}))
