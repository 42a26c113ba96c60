"""The code that ran is the code that is recorded, and changed code makes another run."""

import random
import subprocess
import sys
from functools import partial

import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.notebook import default_folder
from zerorl.plugins.fingerprint import fingerprint
from zerorl.plugins.loading import find_plugin
from zerorl.study.plan import load_plan

from support.harness import TINY
from support.studies import headline, run_study, study_file, table

REWARD = "BONUS = 1\ndef helper():\n    return BONUS\ndef bonus(response, problem):\n    return 2 * helper()\n"


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edited.py").write_text(REWARD)
    yield tmp_path / "edited.py"
    sys.modules.pop("edited", None)


def digest(code):
    exec(code, names := {"__name__": "__main__"})
    return fingerprint(names["f"]).digest


@pytest.mark.parametrize(
    "code",
    [
        "def f(): return X",
        "W = X\ndef f(): return W",
        "W = {'a': [X]}\ndef f(): return [W for _ in 'a']",
        "def g(): return X\ndef f(): return g() + f()",
        "def f(w=X): return w",
        "f = (lambda w: lambda: w)(X)",
        "import functools\nf = functools.partial(max, X)",
        "import functools\n@functools.cache\ndef g(): return X\ndef f(): return g()",
        "import re\nP = re.compile('X')\ndef f(): return P",
        "import numpy\nW = numpy.arange(5000)\nW[2500] = X\ndef f(): return W",
        "import pandas\nW = pandas.DataFrame([X])\ndef f(): return W",
        "import torch\npool = [0, torch.mean, torch.sum][X]\ndef f(): return pool",
        "from zerorl.records import Problem\nP = Problem('', '', 'X')\ndef f(): return P",
        "import argparse\nC = argparse.Namespace(sign=X)\ndef f(): return C",
        "import torch\nL = torch.nn.HuberLoss(delta=X)\ndef f(): return L",
        "import torch\ntorch.manual_seed(X)\nL = torch.nn.Linear(4, 4).bfloat16()\ndef f(): return L",
        "import numpy\nW = numpy.zeros(10**6)\nW[3] = X\ndef f(): return W",
        "import random, collections\nR = collections.deque([random.Random(X)])\ndef f(): return R",
        "from random import choice\nget = {'a': X}.get\ndef f(): return get, choice",
        "class C:\n    __slots__ = ('w',)\nf = C()\nf.w = X",
        "import os\nos.environ['ZERORL_TEST_SIGN'] = 'X'\ndef f(): return os.getenv('ZERORL_TEST_SIGN')",
        "import logging, threading\nL = logging.getLogger(), threading.Lock(), X\ndef f(): return L",
        "def f(): return dict(a=1) if X == 1 else dict(b=1)",
        "class f:\n    limit = X",
        "class Base:\n    @staticmethod\n    def g(): return X\nclass f(Base): pass",
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n    w: int\nf = C(X)",
        "def f(): pass\nf.skips_zero_advantage = X",
    ],
)
def test_a_fingerprint_follows_what_the_code_reads_and_not_where_it_stands(code):
    one, two = code.replace("X", "1"), code.replace("X", "2")
    assert digest(one) == digest(f"unrelated = 5\n\n# A comment.\n{one}") != digest(two)


def test_partials_that_differ_only_in_another_librarys_object_stay_apart():
    first, second = (partial(lambda response, problem, judge: 0, judge=random.Random(n)) for n in (1, 2))
    names = list(zerorl.load_spec("quickstart", {"reward.custom": [first, second, first]}).reward.custom)
    assert [find_plugin(name, "reward") for name in names] == [first, second]


def test_a_studys_folder_does_not_depend_on_addresses_or_on_the_size_of_a_pass():
    def folder(overrides=None, **more):
        return load_plan({"set": {"grpo.loss": lambda inputs: inputs.logp, **more}}, overrides).usual_folder

    assert folder() == folder(batch_tokens=64) == folder({"batch_tokens": 64}) != folder({"grpo.kl": 1})


@pytest.mark.slow
def test_a_fingerprint_is_the_same_in_another_process(guesser):
    judge = f"import transformers\nM = transformers.AutoModelForCausalLM.from_pretrained({guesser!r})\n"
    code = judge + "S = {'a', 'b', 'c'}\nclass C: pass\nc = C()\ndef f(x): return x in {'d', 'e', 'f'} or S or c or M"
    script = f"{code}\nfrom zerorl.plugins.fingerprint import fingerprint\nprint(fingerprint(f).digest)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == digest(code)


@pytest.mark.parametrize("change", ["edit", "global"])
def test_changed_code_runs_as_changed_in_a_folder_of_its_own(tiny_spec, module, change):
    spec = tiny_spec({"reward.custom": "edited:bonus", "grpo.steps": 1})
    first = zerorl.run(spec, default_folder("quickstart", spec))
    if change == "edit":
        module.write_text(REWARD.replace("2 *", "6 *"))
    else:
        sys.modules["edited"].BONUS = 3
    with pytest.raises(ZerorlError, match=r"The reward of the run .* changed since it began: edited:bonus"):
        zerorl.run(spec, first.path)
    second = zerorl.run(spec, default_folder("quickstart", spec))
    assert [run.metrics["reward/edited:bonus"][1] for run in (first, second)] == [2, 6]
    kept = [(run.path / "plugins/edited.bonus.py").read_text() for run in (first, second)]
    assert kept[0] != kept[1]
    assert ["6 *" in text for text in kept] == [False, change == "edit"]


def test_a_plug_in_that_keeps_its_own_state_is_still_the_same_code(tiny_spec, module):
    module.write_text("seen = []\ndef counting(response, problem):\n    seen.append(response)\n    return 0\n")
    spec = tiny_spec({"reward.custom": "edited:counting", "grpo.steps": 1})
    folder = default_folder("quickstart", spec)
    zerorl.run(spec, folder)
    assert default_folder("quickstart", spec) == folder
    del sys.modules["edited"]  # This is how a new process finds it.
    assert default_folder("quickstart", spec) == folder


@pytest.mark.parametrize("seeds", ["0,1", "0,1,2"])
def test_a_study_refuses_to_pool_or_reuse_the_runs_of_other_code(guesser, module, tmp_path, seeds):
    settings = TINY | {"model": guesser, "grpo.steps": 1, "reward.custom": "edited:bonus"}
    file = study_file(tmp_path, set=settings, arms={"mine": None}, seeds=[0, 1])
    assert "greedy accuracy goes from" in headline(run_study(file, tmp_path / "out"))
    assert {(row["Metric"], row["Mean"]) for row in table(tmp_path / "out", "plug-ins")} == {("Reward bonus", "2.0")}
    module.write_text(REWARD.replace("BONUS = 1", "BONUS = 5"))
    with pytest.raises(ZerorlError, match=r"Arm 'mine': The reward .* changed"):
        run_study(file, tmp_path / "out", [f"seeds={seeds}"])
    assert "# BONUS: int, digest " in (tmp_path / "out/runs/mine/seed0/plugins/edited.bonus.py").read_text()


@pytest.mark.slow
def test_closures_reach_the_processes_of_a_studys_arms(guesser, tmp_path):
    def constant(value):
        return lambda response, problem: value

    arms = {name: {"reward.custom": constant(value)} for name, value in (("one", 1), ("two", 2))}
    study = zerorl.ablate({"set": TINY | {"model": guesser, "grpo.steps": 1}, "arms": arms, "seeds": [0]}, tmp_path)
    assert study.table("plug-ins").groupby("Arm").Mean.mean().to_dict() == {"one": 1, "two": 2}
