"""Time everything that users call, from the command, from Python and through papermill, at two sizes.

    python benchmarks/interfaces.py [OPERATION...]

A command and a notebook start their own process. Python's figure is of a process that has its imports, as in a notebook
that is stepped through. The problems are MATH's, from $ZERORL_DATA or the hub, and the model is the testbed's on a
family of problems that its preset does not use.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import nbformat

import zerorl

GAPS = {"data.source": "gaps", "data.levels": "2-3", "data.heldout": 50, "eval.samples": 0, "eval.shots": 0}


class Operation(NamedTuple):
    size: str
    command: list[str] | None
    code: str | None


def options(settings: dict[str, Any]) -> list[str]:
    return ["--out", "out", *(part for key, value in settings.items() for part in ("--set", f"{key}={value}"))]


def training(size: str, settings: dict[str, Any]) -> Operation:
    code = f"zerorl.run(zerorl.load_spec('testbed', {GAPS | settings}), 'out')"
    return Operation(size, ["run", "testbed", *options(GAPS | settings)], code)


def operations(inputs: Path, times: int) -> dict[str, Operation]:
    """Write the inputs that are `times` the small size, and say how each operation is called on them."""
    inputs.mkdir()
    problems = list(zerorl.load_problems("math"))[: 700 * times]
    rows = [{"question": p.question, "answer": p.answer, "response": p.solution} for p in problems]
    (file := inputs / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (study := inputs / "study.yaml").write_text("base: testbed\nseeds: [0]\narms: {a: {}, b: {recipe: dr-grpo}}\n")
    run = str(zerorl.run(zerorl.load_spec("testbed", GAPS | {"grpo.steps": 2 * times}), inputs / "run").path)
    scored, pretrained = {"data.heldout": 100 * times}, {"pretrain.steps": 10 * times}
    studied = GAPS | {"grpo.steps": times}
    finished = str(zerorl.ablate(study, inputs / "study", studied).path)
    elsewhere = {"eval.sets": "starts", "eval.limit": 50 * times, "data.heldout": 500}
    steps = (f"{step},{min(step, 300) / 400},{step % 7},{step % 11}\n" for step in range(5000 * times))
    (log := inputs / "log.csv").write_text("step,reward,entropy,loss\n" + "".join(steps))
    for number in range(10 * times):
        shutil.copytree(run, inputs / "many" / str(number), copy_function=os.link)
    grade = (
        f"import json\nfor row in map(json.loads, open({str(file)!r})): zerorl.grade(row['response'], row['answer'])"
    )
    count, responses = f"{len(rows):,}", f"{2 * times * 128:,} responses"
    return {
        "load": Operation(f"{count} problems", ["problems", str(file)], f"zerorl.load_problems({str(file)!r})"),
        "grade": Operation(f"{count} responses", None, grade),
        "audit": Operation(
            f"{count} responses", ["audit", str(file), "--column", "answer=answer", "--out", "out"], None
        ),
        "train": training(f"{2 * times} steps", {"grpo.steps": 2 * times}),
        "sft": training(f"{5 * times} steps", {"stages": "sft", "sft.steps": 5 * times}),
        "evaluate": Operation(
            f"{100 * times:,} problems", ["eval", run, *options(scored)], f"zerorl.evaluate({run!r}, {scored}, 'out')"
        ),
        "pretrain": Operation(
            f"{10 * times} steps", ["pretrain", *options(pretrained)], f"zerorl.pretrain({pretrained}, 'out')"
        ),
        "study": Operation(
            f"2 runs of {times}",
            ["ablate", str(study), *options(studied)],
            f"zerorl.ablate({str(study)!r}, 'out', {studied})",
        ),
        "score a study": Operation(
            f"2 runs, {50 * times} problems",
            ["eval", finished, *options(elsewhere)],
            f"zerorl.evaluate({finished!r}, {elsewhere}, 'out')",
        ),
        "audit a log": Operation(f"{5000 * times:,} steps", ["audit", str(log), "--out", "out"], None),
        "ls": Operation(f"{10 * times} runs", ["ls", str(inputs / "many")], None),
        "diff": Operation("50 problems", None, f"zerorl.widgets.diff({run!r}).html()"),
        "report": Operation(responses, ["report", run, "--out", "out.html"], None),
        "explorer": Operation(responses, None, f"zerorl.widgets.explore({run!r}).html()"),
    }


def by_command(arguments: list[str]) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)


def by_python(code: str) -> None:
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        exec(code, {"zerorl": zerorl})


def by_papermill(code: str) -> None:
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(f"import zerorl\n{code}")]), "in.ipynb")
    by_command(["papermill", "in.ipynb", "out.ipynb", "--kernel", "python3", "--language", "python"])


def seconds(call: Callable[[Any], None], given: Any) -> str:
    if not given:
        return "-"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        start = time.perf_counter()
        call(given)
        return f"{time.perf_counter() - start:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operations", nargs="*")
    chosen = parser.parse_args().operations
    with tempfile.TemporaryDirectory() as scratch:
        sizes = [operations(Path(scratch, str(times)), times) for times in (1, 10)]
        print("operation | size | command | Python | papermill")
        for name in chosen or sizes[0]:
            for size, command, code in (own[name] for own in sizes):
                calls = (by_command, command and ["zerorl", *command]), (by_python, code), (by_papermill, code)
                # A relative path is inside each call's own folder, so no call finds another's model in the cache.
                with patch.dict(os.environ, {"ZERORL_CACHE": "cache"} if name == "pretrain" else {}):
                    print(name, size, *(seconds(*call) for call in calls), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
