"""Both sandboxes, against code that a model might write by accident or to find its answer."""

import socket

import pytest

from zerorl.errors import ZerorlError
from zerorl.methods.tools.sandbox import open_sandbox
from zerorl.methods.tools.spec import ToolSpec
from zerorl.methods.tools.toolbox import Call, load_tools, open_toolbox

from support.sandboxes import SANDBOXES, needs_bubblewrap


@pytest.fixture(scope="module", params=SANDBOXES)
def run(request):
    spec = ToolSpec(sandbox=request.param, seconds=1, memory_mb=64, output_chars=100)
    with open_toolbox(load_tools(["python"]), spec) as toolbox:
        yield lambda code: toolbox.run(Call("python", code))


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("print(2 ** 100)", str(2**100)),
        ("import math\nx = math.comb(50, 3)\nx + 1  # the value shows", "19601"),
        ("print('é', 1)\nprint(2)", "é 1\n2"),
        ("x = 1", ""),
        ("", ""),
        ("print('x' * 100)", "x" * 100),
    ],
)
def test_code_gives_what_it_prints(run, code, output):
    assert (run(code).output, run(code).failed) == (output, False)


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("while True: pass", "TimeoutError: the code ran for more than 1 s."),
        ("x = 'a' * 10**10", "MemoryError: the code needs more than 64 MB."),
        ("x = []\nwhile True: x.append(str(len(x)) * 10**6)", "MemoryError: the code needs more than 64 MB."),
        ("while True: print('x')", "x\n\nError: the output is over 100 characters."),
        ("print('x' * 101)", "x\nError: the output is over 100 characters."),
        ("print('x' * 100 + ' ' * 5000 + 'y')", "x\nError: the output is over 100 characters."),
        ("print(7)\n1 / 0", "7\nZeroDivisionError: division by zero"),
    ],
)
def test_a_limit_or_a_fault_comes_back_as_an_error(run, code, ending):
    result = run(code)
    assert result.failed
    assert result.output.endswith(ending)
    assert run("1 + 1").output == "2"


def test_bad_syntax_is_named(run):
    assert run("1 +").output.startswith("SyntaxError: ")
    assert run("(" * 5000).failed


def test_nothing_is_kept_between_calls_and_chance_repeats(run):
    run("x = 1")
    assert run("x").output.startswith("NameError")
    chance = "import random\nprint(random.random(), list({'a', 'b', 'c', 'd'}))"
    assert run(chance) == run(chance)
    assert not run(chance).failed


def test_the_users_files_and_variables_are_out_of_reach(run, tmp_path, monkeypatch):
    (tmp_path / "gold.txt").write_text("1234567")
    monkeypatch.setenv("GOLD", "1234567")
    for code in (
        f"open({str(tmp_path / 'gold.txt')!r}).read()",
        f"open({__file__!r}).read()",
        f"open({str(tmp_path / 'new.txt')!r}, 'w').write('x')",
        "open('/new.txt', 'w').write('x')",
        "import os\nos.environ['GOLD']",
    ):
        assert run(code).failed
        assert "1234567" not in run(code).output
    assert [file.name for file in tmp_path.iterdir()] == ["gold.txt"]


def test_a_local_server_is_out_of_reach(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert run(f"import socket\ns = socket.socket()\ns.connect({server.getsockname()})").failed
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@needs_bubblewrap
def test_bubblewrap_has_sympy_and_numpy_and_no_way_round_its_limits():
    with open_sandbox(ToolSpec(sandbox="bubblewrap", seconds=30)) as run:
        assert run("import sympy\nx = sympy.Symbol('x')\nsympy.solve(x**2 - 4)").output == "[-2, 2]"
        assert run("import numpy\nint(numpy.ones(5) @ numpy.ones(5))").output == "5"
        assert run("import os\nos.fork()").output.startswith("PermissionError")
        assert run("import os\nos.memfd_create('x')").output.startswith("PermissionError")
        assert run("import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))").failed
        assert run("import zerorl").output.startswith("ModuleNotFoundError")
        assert run("raise SystemExit(3)").output == "Error: the exit status is 3."


@pytest.mark.parametrize("program", [None, "#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2\nexit 1"])
def test_where_no_sandbox_starts_nothing_runs(tmp_path, monkeypatch, program):
    monkeypatch.setenv("PATH", str(tmp_path))
    if program:
        (tmp_path / "bwrap").write_text(program)
        (tmp_path / "bwrap").chmod(0o755)
    cause = "No permissions" if program else "not on the PATH"
    with pytest.raises(ZerorlError, match=f"bubblewrap does not start.*{cause}"):
        open_sandbox(ToolSpec(sandbox="bubblewrap")).__enter__()


def test_without_its_interpreter_monty_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MONTY_BIN", str(tmp_path / "absent"))
    with pytest.raises(ZerorlError, match="monty does not start"):
        open_sandbox(ToolSpec()).__enter__()
