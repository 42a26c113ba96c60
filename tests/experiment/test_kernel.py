"""Training in a real kernel, which keeps tracebacks and results alive."""

import pytest
from jupyter_client import KernelManager

import zerorl

from support.harness import untimed, wait_for

SETUP = """
import gc, pathlib, time, torch, zerorl
from zerorl.train.grpo import GrpoTrainer
from zerorl.steps import Grpo
from zerorl.train.learner import Learner

def held():
    gc.collect()
    return sum(type(thing).__name__ in ("LlamaForCausalLM", "AdamW") for thing in gc.get_objects())

def update(self, episodes, step, *spent, real=GrpoTrainer.update):
    counts.append(held())
    if step == 4 and not pathlib.Path("asleep").exists():
        pathlib.Path("asleep").touch()
        time.sleep(100)
    return real(self, episodes, step, *spent)

counts, GrpoTrainer.update = [], update
experiment = zerorl.Experiment(zerorl.load_spec("tiny.yaml"), "run")
"""


@pytest.fixture
def kernel(tmp_path):
    manager = KernelManager()
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_an_interrupted_cell_resumes_and_one_model_is_held_at_a_time(kernel, spec_file, finished, tmp_path):
    manager, client = kernel

    def reply():
        return client.get_shell_msg(timeout=120)["content"]

    def execute(code, **expressions):
        client.execute(code, user_expressions=expressions, stop_on_error=False)

    execute(SETUP + "experiment.finish()")
    wait_for((tmp_path / "asleep").exists)
    manager.interrupt_kernel()
    error = reply()
    assert (error["ename"], len(error["traceback"])) == ("KeyboardInterrupt", 1)
    assert zerorl.load_run(tmp_path / "run").status == "interrupted"

    execute("experiment.finish()\nzerorl.run(experiment.spec, 'second')", counts="set(counts), len(counts), held()")
    # The model and its optimiser: for 4 steps, 2 more from the last finished one, and the second run's 5.
    assert reply()["user_expressions"]["counts"]["data"]["text/plain"] == "({2}, 11, 0)"
    assert untimed(tmp_path / "run") == untimed(finished.path)
