"""The core stands without the published methods."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import zerorl
from zerorl.plugins.methods import installed_methods
from zerorl.spec.loading import find_yaml, flatten, read_yaml
from zerorl.spec.loading import presets as shipped_presets
from zerorl.spec.run import OWNERS

from support.harness import ROOT, TINY, needs_methods, untimed

PACKAGE = ROOT / "zerorl"


def test_the_root_is_small_and_the_core_reads_no_methods_settings():
    assert len(list(PACKAGE.glob("*.py"))) <= 8
    core = [file for file in PACKAGE.rglob("*.*") if file.suffix in (".py", ".html") and "methods" not in file.parts]
    assert [
        file.name
        for file in core
        if re.search(r"spec\.(agent|aide|context|distill|dpo|endpoint|nlrl|search|verifier|tools?)\b", file.read_text())
    ] == []


def test_few_core_modules_name_the_whole_spec():
    core = [file for file in PACKAGE.rglob("*.py") if "methods" not in file.parent.parts]
    assert len([file for file in core if "RunSpec" in file.read_text()]) <= 16


@pytest.mark.slow
@needs_methods
def test_deleting_a_method_breaks_only_the_methods_that_require_it(guesser, finished, tmp_path):
    script = [sys.executable, ROOT / "tests/support/without_each_method.py", json.dumps(TINY | {"model": str(guesser)})]
    subprocess.run(script, cwd=tmp_path, check=True)
    methods = {method.name: method for method in installed_methods()}
    presets = {name: zerorl.load_spec(name) for name in shipped_presets()}
    for deleted in methods:
        lost = {deleted, *(name for name, method in methods.items() if deleted in method.requires)}
        found = json.loads((tmp_path / f"{deleted}.json").read_text())
        assert set(found["methods"]) == methods.keys() - lost
        assert untimed(tmp_path / deleted) == untimed(finished.path)
        needing = {name for name, spec in presets.items() if any(map(spec.uses, lost))}
        assert set(found["presets"]) >= presets.keys() - needing - {name for name in presets if names_any(name, lost)}


def names_any(preset, methods):
    """Whether the preset has a key of one of the methods, or a name that one provides."""
    written = flatten(read_yaml(find_yaml(preset, "presets")))
    provided = [kind for method in installed_methods() if method.name in methods for kind in method.provides.values()]
    names = {name for kind in provided if isinstance(kind, dict) for name in kind}
    return any((key in OWNERS and OWNERS[key].name in methods) or str(value) in names for key, value in written.items())


@pytest.mark.slow
@needs_methods
def test_without_methods_the_quickstart_runs_and_stored_runs_open(guesser, finished, tmp_path):
    for folder in ("zerorl", "data", "notebooks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.rmtree(tmp_path / "zerorl/methods")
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
    code = """from zerorl.experiment.build import at_step
from zerorl.spec.run import RunSpec
spec = RunSpec(max_new_tokens=8, warmup={"steps": 1})
assert [at_step(spec, step).max_new_tokens for step in (1, 2)] == [4, 8]"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
