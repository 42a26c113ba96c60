import gc
import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

import zerorl
from zerorl.spec.loading import dump_spec

from support import project
from support.harness import (
    HAS_METHODS,
    ROOT,
    TINY,
    write_lines,
)

os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
if not os.environ.get("ZERORL_TEST_GPU"):
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
os.environ.pop("ZERORL_DATA", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore = [] if HAS_METHODS else ["methods", "test_released.py"]


@pytest.fixture(autouse=True, scope="session")
def own_trust(tmp_path_factory):
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def short_collections():
    """A run collects garbage to free its model. Frozen, the objects of the libraries are not searched each time."""
    gc.collect(1)
    gc.freeze()


@pytest.fixture(autouse=True)
def undrawn_figures(request, monkeypatch):
    """Drawing takes half of a tiny run. The tests of reports and the slow tests, which cover every method, do draw."""
    if request.path.parent.name not in ("report", "widgets") and not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("zerorl.report.markup.svg", lambda figure: "<svg/>")


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ZERORL_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("ZERORL_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "math_train.jsonl").exists():
        pytest.skip("the public data sets are not here; set ZERORL_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def guesser(tmp_path_factory):
    from support import tiny

    return tiny.save_guesser(tmp_path_factory.mktemp("guesser"))


@pytest.fixture(scope="session", params=["llama", "qwen2", "qwen3"])
def random_model(request, tmp_path_factory):
    from support import tiny

    return tiny.save_model(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="session")
def tiny_spec(guesser):
    return lambda changes=None: zerorl.load_spec("quickstart", TINY | {"model": guesser} | (changes or {}))


@pytest.fixture(scope="session")
def agent_spec(tmp_path_factory):
    from support import tiny

    settings = {"model": tiny.save_walker(tmp_path_factory.mktemp("walker")), "device": "cpu", "stages": "grpo"}
    settings |= {"agent.env": "support.worlds:Corridor", "agent.max_turns": 3, "agent.parallel": 2, "max_new_tokens": 8}
    settings |= {"prompt.template": "{question}", "eval.sets": "L0", "eval.limit": 4, "checkpoint_every": 2}
    settings |= {"grpo.steps": 3, "grpo.learning_rate": 2e-3, "grpo.temperature": 1, "grpo.prompts_per_step": 2}
    settings |= {"freeze_embeddings": False, "grpo.minibatches": 1, "grpo.schedule": "linear"}
    return lambda changes=None: zerorl.load_spec("household", settings | (changes or {}))


@pytest.fixture
def spec_file(tiny_spec, tmp_path):
    (tmp_path / "tiny.yaml").write_text(dump_spec(tiny_spec()))
    return tmp_path / "tiny.yaml"


@pytest.fixture(scope="session")
def finished(tiny_spec, tmp_path_factory):
    """An unbroken run. Tests must not change its folder."""
    return zerorl.run(tiny_spec(), tmp_path_factory.mktemp("finished"))


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, in which a study's runs happen in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("zerorl.study.results.locally", lambda *_: nullcontext(project.in_this_process))
    yield tmp_path
    sys.modules.pop("own", None)


@pytest.fixture(name="settings")
def own_settings(here, guesser):
    """Those of a short run on a model and a file of problems that the test may edit."""
    write_lines(here / "train.jsonl", project.problems())
    own = {"model": shutil.copytree(guesser, "base"), "data.source": "train.jsonl", "data.levels": None}
    return TINY | own | {"grpo.steps": 2, "eval.samples": 0, "eval.shots": 0}


@pytest.fixture(scope="session", params=[{}, {"sliding_window": 7, "use_sliding_window": True, "max_window_layers": 1}])
def model(request, tmp_path_factory):
    from support import tiny

    return tiny.save_model(tmp_path_factory.mktemp("model"), "qwen2", **request.param)
