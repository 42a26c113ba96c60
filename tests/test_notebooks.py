"""Every notebook, executed by plain papermill with a tiny model."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest

import zerorl
from zerorl.system.report_links import link_to

from support.harness import ROOT, TINY, free_port, needs_methods
from support.notebooks import lacking, papermill, shown
from support.pages import Page

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.fixture
def small(guesser):
    return {"seeds": [0], "overrides": TINY | {"model": guesser, "max_new_tokens": 64, "grpo.steps": 2, "sft.steps": 2}}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_clean_takes_parameters_and_imports_only_what_is_public(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in code) == 1
    imports = {line.split()[1] for cell in code for line in cell.source.splitlines() if line.startswith("from zerorl")}
    assert imports <= {"zerorl", "zerorl.envs", "zerorl.notebook"}


@pytest.mark.slow
def test_problems(tmp_path):
    text = shown("01_problems.ipynb", tmp_path, source="riddles", levels=2, **{"data.size": 50})
    assert not lacking(text, "50 problems match", "level 2", "6 problems match", "025", "repeats 0 of a DataFrame")
    assert "NaN" not in text
    assert "1.0" not in text
    assert text.lower().index("left") < text.index("50 problems match")  # The funnel comes first.


@pytest.mark.slow
def test_a_file_that_is_put_where_the_text_says_is_only_read_and_shows_whole(tmp_path):
    question = "A pear costs $7 and a plum costs $2, on any day of the week but Sunday. What do both cost?"
    (mine := tmp_path / "mine.csv").write_text(saved := f'question,answer\n"{question}",9\n')
    text = NOTEBOOKS[0].read_text()
    assert text.count("file = sample") == 1
    (tmp_path / "edited.ipynb").write_text(text.replace("file = sample", "file = 'mine.csv'"))
    assert shown(tmp_path / "edited.ipynb", tmp_path, **{"data.size": 20}).count(question) == 2
    assert "tex2jax_ignore mathjax_ignore" in (tmp_path / "out.ipynb").read_text()
    assert mine.read_text() == saved


@pytest.mark.slow
def test_rewards(spec_file, tmp_path):
    text = shown("02_rewards.ipynb", tmp_path, spec=str(spec_file), overrides={"grpo.steps": 2})
    assert not lacking(text, "hedged", "shows_working10.5", "Step 2 of 2", "responses match")
    assert "<th>0</th>" in (tmp_path / "out.ipynb").read_text()  # The table of rewards has step 0.
    (folder,) = (tmp_path / "runs").iterdir()
    assert zerorl.load_run(folder).metrics["reward/__main__:shows_working"].count() == 2


@pytest.mark.slow
@needs_methods
def test_one_step_by_hand(spec_file, tmp_path):
    text = shown("03_grpo_step.ipynb", tmp_path, spec=str(spec_file))
    assert not lacking(text, "192", "advantage +", "advantage −", "factor", "riddles")
    assert text.count("Blue is positive") == 2


@pytest.mark.slow
def test_train(spec_file, tmp_path):
    settings = {"grpo.steps": 1, "freeze_embeddings": "false", "grpo": {"learning_rate": "1e-6"}}
    text = shown("04_train.ipynb", tmp_path, spec=str(spec_file), out="run", **settings)
    assert not lacking(text, "Step 1 of 1", "1 GRPO step", "Latest samples", "responses match", "out.report.html")
    assert "gradient norm" in text
    spec = zerorl.load_run(tmp_path / "run").spec
    assert (spec.grpo.steps, spec.freeze_embeddings, spec.grpo.learning_rate) == (1, False, 1e-6)
    assert (tmp_path / "run/report.html").exists()


def test_the_loop_of_notebook_4_gives_a_runs_weights(tiny_spec, tmp_path):
    spec, names = tiny_spec({"grpo.steps": 2}), {"steps": zerorl.steps}
    exec(next(c.source for c in nbformat.read(NOTEBOOKS[3], 4).cells if c.source.startswith("def train_by")), names)
    by_hand = names["train_by_hand"](spec, 2).model.state_dict()
    trained = zerorl.load_spec(spec, {"model": zerorl.run(spec, tmp_path).path})
    for name, weight in zerorl.steps.load_policy(trained).model.state_dict().items():
        assert weight.equal(by_hand[name])


TINY_TESTBED = {"pretrain.width": 32, "pretrain.layers": 1, "pretrain.steps": 5, "max_new_tokens": 64, "seeds": [0]}
TINY_TESTBED |= {"grpo.steps": 1, "data.size": 40, "data.heldout": 8, "eval.limit": 8}


@pytest.mark.slow
@needs_methods
def test_sft_against_rl_takes_every_parameter_and_keeps_each_result(tmp_path):
    small = TINY_TESTBED | {"sft.steps": 1, "arms.sft-on-own-samples.sft.traces": "answers"}
    text = shown("05_sft_vs_rl.ipynb", tmp_path, **small)
    assert not lacking(text, "4 of 4 runs to do", "Cannot tell", "after training", "responses match", "RL tokens")
    first = (tmp_path / "out.report.html").read_text()

    changes = {"metric": "length", "baseline": "sft", "question": "Mine?", "arms.rl.grpo.steps": 2, "expect": []}
    (tmp_path / "elsewhere").mkdir()
    done = papermill("05_sft_vs_rl.ipynb", "-y", json.dumps(small | changes), cwd=tmp_path, out="elsewhere/b.ipynb")
    assert "1 of 4 runs to do" in (tmp_path / "elsewhere/b.ipynb").read_text(), done.stderr
    second = Page((tmp_path / "elsewhere/b.report.html").read_text()).text
    assert not lacking(second, "Mine?", "the length of greedy responses", "rl vs sft")
    assert 'href=\\"b.report.html' in (tmp_path / "elsewhere/b.ipynb").read_text()
    assert (tmp_path / "out.report.html").read_text() == first
    assert "Mine?" not in first


@pytest.mark.slow
@needs_methods
def test_the_aha_moment_makes_a_study_or_reads_the_users(tmp_path):
    text = shown("06_aha_moment.ipynb", tmp_path, out="runs/mine", **TINY_TESTBED)
    assert not lacking(text, "3 of 3 runs to do", "with “try again”", "Was it there before training?", "“Wait” forced")
    assert "the share of responses that reflect goes from" in text
    text = shown("06_aha_moment.ipynb", tmp_path, out="runs/mine", keyword="answer", **TINY_TESTBED)
    assert not lacking(text, "0 of 3 runs to do", "with “answer”")

    (tmp_path / "notebooks").mkdir()
    with contextlib.chdir(tmp_path / "notebooks"):
        assert str(zerorl.notebook.your_study("aha-testbed")) == "../runs/mine"
    assert "The claim" in shown("06_aha_moment.ipynb", tmp_path / "notebooks", folder="../runs/mine")
    assert not (tmp_path / "notebooks/runs").exists()
    done = papermill("06_aha_moment.ipynb", "-p", "folder", "runs/mine", "-p", "grpo.steps", 2, cwd=tmp_path)
    assert "'grpo.steps' has no effect" in done.stderr


@pytest.mark.slow
def test_a_report_is_copied_beside_the_executed_notebook_but_over_no_file_of_the_users(finished, tmp_path):
    source = f"import zerorl.notebook\nzerorl.notebook.accept_settings()\nzerorl.load_run({str(finished.path)!r})"
    (tmp_path / "secret.txt").write_text("no report")
    source = f"from IPython.display import HTML\ndisplay(HTML({link_to(tmp_path / 'secret.txt')!r}))\n{source}"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), tmp_path / "in.ipynb")
    (tmp_path / "out.report.html").write_text("mine")
    (tmp_path / "work").mkdir()
    done = papermill(tmp_path / "in.ipynb", "--cwd", "work", "-k", "python3", "-l", "python", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out.report.html").read_text() == "mine"
    assert (tmp_path / "out.report-2.html").read_text() == (finished.path / "report.html").read_text()
    assert 'href=\\"out.report-2.html' in (tmp_path / "out.ipynb").read_text()


def test_no_message_that_a_notebook_can_show_speaks_only_of_a_flag():
    of_commands_alone = ("cli.py", "experiment/audit.py", "problems/rollouts.py", "methods/dask/executor.py")
    of_commands_alone += ("problems/scalar_logs.py",)
    for file in (ROOT / "zerorl").rglob("*.py"):
        if file.relative_to(ROOT / "zerorl").as_posix() not in of_commands_alone:
            assert not re.findall(r"--(?:out|set|from|workers|column)\b", file.read_text()), file


@pytest.mark.slow
def test_your_own_study(small, tmp_path):
    del small["overrides"]["sft.steps"]
    text = shown("07_your_study.ipynb", tmp_path, out="mine", **small)
    assert not lacking(text, "to run", "cool vs warm", "Where they differ", "grpo.temperature0.70.4", "out.report.html")
    assert " fixed and " in text
    assert zerorl.load_study(tmp_path / "mine").table("accuracy").Arm.tolist() == ["warm", "cool"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("stpes", 5, "nearest is 'grpo.steps'"), ("grop.steps", 5, "nearest is 'grpo.steps'"), ("seed", "x", "integer")],
)
@pytest.mark.slow
def test_plain_papermill_refuses_mistakes(tmp_path, name, value, message):
    done = papermill("04_train.ipynb", "-p", name, value, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
@needs_methods
def test_agents(guesser, tmp_path):
    small = {"model": guesser, "device": "cpu", "max_new_tokens": 80, "eval.limit": 2, "agent.parallel": 2}
    small |= {"sft.steps": 1, "grpo.steps": 1, "grpo.prompts_per_step": 2, "grpo.samples_per_prompt": 2}
    text = shown("08_agents.ipynb", tmp_path, overrides=small)
    assert not lacking(text, "Step 2 of 2", "planning", "won in", "Earned", "train/malformed", "I have a number")
    assert len(list((tmp_path / "runs").glob("*/report.html"))) == 2


@pytest.mark.slow
@needs_methods
def test_search(guesser, tmp_path):
    small = {"model": guesser, "device": "cpu", "max_new_tokens": 48, "eval.limit": 3, "verifier.problems": 10}
    small |= {"sft.steps": 1, "search.budgets": [8], "data.size": 50}
    text = shown("09_search.ipynb", tmp_path, overrides=small)
    assert not lacking(text, "the best of 7 strategies", "AUC within a problem", "beam (ToT) by the trained model")


@pytest.mark.slow
@needs_methods
def test_your_loss(guesser, tmp_path):
    small = {"model": guesser, "device": "cpu", "max_new_tokens": 6, "grpo.steps": 2, "grpo.learning_rate": 1e-3}
    text = shown("10_your_loss.ipynb", tmp_path, seeds=[0], out="mine", judge_model=guesser, overrides=small)
    assert not lacking(text, "question length", "retry-unsolved", "stop-early", "longest", "How do I")
    assert "train/accuracy" in zerorl.load_run(tmp_path / "mine-tests").metrics
    assert not lacking(text, "sequence vs token", "clipped tokens", "Reward uses_the_operation", "That is wrong.")
    assert "failed" not in text
    run = zerorl.load_study(tmp_path / "mine").runs["sequence"][0]
    assert "def sequence_loss(inputs)" in (run.path / "plugins/sequence_loss.py").read_text()
    cells = nbformat.read(ROOT / "notebooks/10_your_loss.ipynb", 4).cells
    assert max(len(cell.source.splitlines()) for cell in cells) <= 30


@pytest.mark.slow
@needs_methods
def test_the_testbed(tmp_path):
    small = {"pretrain": {"width": 32, "layers": 1, "steps": 5}, "max_new_tokens": 8, "grpo.steps": 1}
    text = shown("11_testbed.ipynb", tmp_path, backtrack=0.9, overrides=small | {"data.size": 40, "data.heldout": 8})
    assert not lacking(text, "What is x?", "Wait, let me check:", "Training samples with a reflection marker", "banned")


@pytest.mark.slow
@needs_methods
def test_teachers(guesser, tmp_path):
    teacher = shutil.copytree(guesser, tmp_path / "teacher")
    (teacher / "chat_template.jinja").write_text("Question: {{ messages[0].content.split('\n')[0] }}\nAnswer:")
    small = TINY | {"model": guesser, "max_new_tokens": 48, "grpo.steps": 2, "sft.steps": 12, "sft.samples": 4}
    text = shown("13_teachers.ipynb", tmp_path, teacher=str(teacher), port=free_port(), overrides=small)
    assert not lacking(text, "attempts are right and finished", "'role': 'assistant'", "custom/teacher_kl")


@pytest.mark.slow
@needs_methods
def test_images(guesser, tmp_path):
    from support import tiny

    small = {"model": tiny.save_seer(tmp_path / "seer", guesser), "device": "cpu", "grpo.steps": 1, "eval.limit": 3}
    assert "How many bars are there?" in shown("14_images.ipynb", tmp_path, overrides=small)
    assert (tmp_path / "out.ipynb").read_text().count("data:image/webp") == 3  # two problems and the explorer


@pytest.mark.slow
@needs_methods
def test_tools(guesser, tmp_path):
    small = {"model": guesser, "device": "cpu", "max_new_tokens": 6, "grpo.steps": 1, "eval.limit": 3, "data.size": 50}
    text = shown("12_tools.ipynb", tmp_path, overrides=small)
    assert not lacking(text, "eval/heldout/tool_use", "What does part")


@pytest.mark.slow
def test_a_notebook_may_import_torch_before_zerorl():
    """OpenMP reads its variables as torch loads, and huge pages show in a large tensor's alignment."""
    state = "torch.get_num_threads(), torch.empty(2**22).data_ptr() % 4096 == 0, torch.__config__.parallel_info()"
    settings = "sorted(name for name in os.environ if name.split('_')[0] in ('OMP', 'GOMP', 'KMP', 'MKL'))"
    scripts = [
        f"import os, torch; threads = {settings}; import zerorl; from zerorl import steps; print(threads, {state})",
        f"import os, zerorl; threads = {settings}; import torch; from zerorl import steps; print(threads, {state})",
    ]
    env = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
    torch_first, zerorl_first = (subprocess.check_output([sys.executable, "-c", script], env=env) for script in scripts)
    assert torch_first == zerorl_first
