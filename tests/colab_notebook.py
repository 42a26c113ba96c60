"""The Colab notebook, in a browser and with Colab's versions. `make test-colab` runs this, since it installs things."""

import os
import shutil
import subprocess
import sys
from importlib import metadata

import nbformat
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from support.harness import CHROMIUM_FLAGS, ROOT, jupyter_server, read_lines, write_lines

SMALL = {"device": "cpu", "precision": "float16", "max_new_tokens": 4, "checkpoint_every": 2, "eval.limit": 6}
SMALL |= {"grpo.steps": 30, "grpo.prompts_per_step": 2, "eval.every": 15, "reward.check": False}
SUMS = [{"question": f"Tom has {n} pears and 1 more. How many?", "answer": n + 1} for n in range(1, 25)]


@pytest.fixture
def address(tmp_path):
    """Of `colab.ipynb` in the classic Notebook, which is the server that Colab has."""
    write_lines(tmp_path / "gsm8k_train.jsonl", SUMS[8:])
    write_lines(tmp_path / "gsm8k_test.jsonl", SUMS[:8])
    make = "import pathlib, sys, support.tiny; support.tiny.save_guesser(pathlib.Path(sys.argv[1]))"
    # This environment does not have the project yet.
    subprocess.run([ROOT / ".venv/bin/python", "-c", make, tmp_path / "model"], cwd=ROOT / "tests", check=True)
    overrides = SMALL | {"model": str(tmp_path / "model"), "data.folder": str(tmp_path)}
    notebook = nbformat.read(ROOT / "notebooks/19_colab.ipynb", 4)
    notebook.cells[1].source += f"\nproject, out, overrides = {str(ROOT)!r}, 'drive/aha', {overrides!r}"
    nbformat.write(notebook, tmp_path / "colab.ipynb")
    home = tmp_path / "jupyter"
    env = os.environ | {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "RUNTIME", "DATA")}
    env |= dict.fromkeys(("XDG_DATA_HOME", "XDG_CACHE_HOME"), str(tmp_path / "machine"))
    env |= {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{env['PATH']}", "OMP_NUM_THREADS": "1"}
    with jupyter_server(["notebook"], tmp_path, env, "notebooks/colab.ipynb") as url:
        yield url


def test_it_installs_beside_colabs_packages_resumes_on_a_new_machine_and_shows_its_widgets(address, tmp_path):
    run = tmp_path / "drive/aha/runs/rl/seed0"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS.split())
        page = browser.new_page(viewport={"width": 1200, "height": 4200})
        page.set_default_timeout(600_000)
        page.goto(address)
        page.wait_for_function("window.Jupyter?.notebook?.kernel?.is_connected() && Jupyter.notebook._fully_loaded")
        page.evaluate("Jupyter.notebook.execute_all_cells()")
        while not (run / "checkpoint.pt").exists():
            assert not page.locator(".output_error").all_inner_texts()
            page.wait_for_timeout(20)

        for kernel in [p for p in psutil.Process().children(recursive=True) if "ipykernel_launcher" in p.cmdline()]:
            kernel.kill()
        shutil.rmtree(tmp_path / "machine")
        before = read_lines(run / "metrics.jsonl")
        assert before[-1]["step"] < SMALL["grpo.steps"]
        page.evaluate("Jupyter.notebook.restart_run_all({confirm: false})")
        page.wait_for_selector(".cell:last-child .output_html, .output_error")
        assert not page.locator(".output_error").all_inner_texts()

        after = read_lines(run / "metrics.jsonl")
        assert (after[:3], len(after)) == (before[:3], SMALL["grpo.steps"] + 1)  # The times too are the same.
        assert "Was it there before training?" in (tmp_path / "drive/aha/report.html").read_text()
        page.screenshot(path=tmp_path / "colab.png")
        expect(views := page.locator(".zerorl-view")).to_have_count(2, timeout=60_000)
        track, explorer = views.all()
        track.locator("input[type=text]").fill("banana")
        track.locator("input[type=text]").press("Enter")
        expect(track).to_contain_text("“banana”", timeout=60_000)
        expect(explorer).to_contain_text("pears")

    pins = [line.split("==") for line in (ROOT / "constraints-oldest.txt").read_text().splitlines() if "==" in line]
    assert [[name, metadata.version(name).partition("+")[0]] for name, _ in pins] == pins
