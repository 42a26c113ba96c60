"""The core stands without the published methods."""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
from conftest import ROOT, TINY, needs_methods, untimed

import zerorl

PACKAGE = ROOT / "zerorl"


def test_the_root_is_small_and_the_core_reads_no_methods_settings():
    assert len(list(PACKAGE.glob("*.py"))) <= 8
    core = [file for file in PACKAGE.rglob("*.*") if file.suffix in (".py", ".html") and "methods" not in file.parts]
    assert [
        file.name
        for file in core
        if re.search(r"spec\.(agent|aide|context|distill|dpo|endpoint|nlrl|search|verifier|tools?)\b", file.read_text())
    ] == []


@needs_methods
@pytest.mark.parametrize("method", ["aide", "long_context", "nlrl"])
def test_a_method_imports_only_what_is_public(method):
    modules = ("envs", "steps", "extend", "extend.running", "extend.reporting")
    public = ["zerorl", *(f"zerorl.{name}" for name in modules)]
    nodes = [
        node for file in (PACKAGE / "methods" / method).glob("*.py") for node in ast.walk(ast.parse(file.read_text()))
    ]
    imports = [(n.module, alias.name) for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names]
    imports += [
        tuple(alias.name.rsplit(".", 1))
        for n in nodes
        if isinstance(n, ast.Import)
        for alias in n.names
        if "." in alias.name
    ]
    ours = [(module, name) for module, name in imports if re.match(rf"zerorl(?!\.methods\.{method})", module)]
    assert ours
    for module, name in ours:
        assert f"{module}.{name}" in public or (module in public and name in import_module(module).__all__)


@pytest.mark.slow
@pytest.mark.parametrize("deleted", ["methods", "methods/search"])
@needs_methods
def test_without_methods_the_quickstart_runs_and_stored_runs_open(guesser, finished, tmp_path, deleted):
    for folder in ("zerorl", "data", "notebooks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.rmtree(tmp_path / "zerorl" / deleted)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "capture_output": True, "text": True}

    def call(*arguments):
        return subprocess.run([sys.executable, "-m", "zerorl", *map(str, arguments)], **options)

    settings = [part for key, value in (TINY | {"model": guesser}).items() for part in ("--set", f"{key}={value}")]
    done = call("run", "quickstart", *settings, "--out", "run")
    assert done.returncode == 0, done.stderr
    assert untimed(tmp_path / "run") == untimed(finished.path)
    assert "\nsearch:" not in (tmp_path / "run/spec.yaml").read_text()
    assert zerorl.load_run(tmp_path / "run").spec == finished.spec
    assert call("report", finished.path, "--out", "again.html").returncode == 0
    assert "Unknown setting 'search.strategies'" in call("run", "quickstart", "--set", "search.strategies=vote").stderr


@pytest.mark.slow
def test_the_manuals_method_works_as_a_new_folder(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "zerorl", ignore=shutil.ignore_patterns("__pycache__"))
    (folder := tmp_path / "zerorl/methods/warmup").mkdir(parents=True)
    (folder / "__init__.py").write_text((ROOT / "docs/methods.md").read_text().split("```")[1].removeprefix("python"))
    code = """from zerorl.spec.run import RunSpec
spec = RunSpec(max_new_tokens=8, warmup={"steps": 1})
assert [spec.at_step(step).max_new_tokens for step in (1, 2)] == [4, 8]"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
