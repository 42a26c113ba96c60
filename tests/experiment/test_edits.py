"""A researcher's day as a state machine: edit something, run something, and compare with an empty folder."""

import os
import shutil
import sys
import tempfile
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import zerorl
from zerorl.experiment import experiment
from zerorl.notebook import default_folder
from zerorl.spec.loading import KEYS
from zerorl.store.run_folder import RunFolder
from zerorl.study import results
from zerorl.system.digests import file_digest
from zerorl.train.grpo import GrpoTrainer

from support.harness import TINY, untimed, write_lines
from support.project import in_this_process, nudge_one_weight, problems

PLUGIN = '''
import argparse
CONFIG = argparse.Namespace(digit="{captured}")
def reward(response, problem):
    """{docstring}"""
    with open("weight" + ".TXT".lower()) as file:
        return float(file.read()) * (CONFIG.digit {code} response)
'''
EDITS = {
    "rows": [30, 35],
    "gold": [5, 4],
    "test gold": [3, 5],
    "weights": [0, 1],
    "code": ["in", "not in"],
    "captured": ["2", "3"],
    "file": ["0.1", "0.2"],
    "docstring": ["One.", "Two."],
    "grpo.learning_rate": [1e-3, 2e-3],
    "grpo.schedule": ["constant", "linear"],
    "data.seed": [0, 1],
    "keep_checkpoints": [0, 1],
}
"""Each input has two values, so that a day often comes back to where it has been."""
edits = st.lists(st.sampled_from(list(EDITS)), max_size=1)
folders = st.sampled_from([None, "mine"])


class Killed(BaseException):
    """As after kill -9, nothing is saved."""


class Day(RuleBasedStateMachine):
    guesser = ""

    def __init__(self):
        super().__init__()
        self.chosen, self.steps = dict.fromkeys(EDITS, 0), 2
        self.finished = {}
        """For each folder, the digests of the reports and models that it has held as finished."""
        self.folder = tempfile.TemporaryDirectory()
        os.chdir(self.folder.name)

    def teardown(self):
        os.chdir(Path(self.folder.name).parent)
        self.folder.cleanup()
        sys.modules.pop("own", None)

    def value(self, name):
        return EDITS[name][self.chosen[name]]

    @initialize()
    def begin(self):
        self.edit([])
        self.train([], "mine")

    def edit(self, names):
        for name in names:
            self.chosen[name] ^= 1
        write_lines(Path("train.jsonl"), problems(self.value("gold"), self.value("rows")))
        write_lines(Path("test.jsonl"), problems(self.value("test gold"), 4, "Mia"))
        shutil.copytree(self.guesser, "base", dirs_exist_ok=True)
        if self.value("weights"):
            nudge_one_weight("base")
        Path("weight.txt").write_text(self.value("file"))
        Path("own.py").write_text(
            PLUGIN.format(**{name: self.value(name) for name in ("captured", "code", "docstring")})
        )

    @property
    def settings(self):
        own = {key: self.value(key) for key in EDITS if key in KEYS}
        own |= {"model": "base", "data.source": "train.jsonl", "data.levels": None, "reward.custom": "own:reward"}
        return TINY | own | {"eval.sets": "heldout,test.jsonl", "eval.samples": 0, "eval.shots": 0, "eval.every": 1}

    def spec(self, **changes):
        return zerorl.load_spec("quickstart", self.settings | {"grpo.steps": self.steps} | changes)

    def compare(self, action, folder, scores=lambda run: untimed(run.path)):
        """`action` takes a folder or None. Only a folder that the user named may refuse."""
        try:
            found = action(folder)
        except zerorl.ZerorlError as error:
            if not folder or not any(word in str(error) for word in ("changed since", "another spec", "is gone")):
                with pytest.raises(zerorl.ZerorlError), self.empty_folder() as empty:
                    action(empty)
            event("refused")
            return
        if folder and "its learning rate jumps" in (found.path / "report.html").read_text():
            event("extended under a falling rate, and says so")
            return
        event("compared")
        with self.empty_folder() as empty:
            assert scores(found) == scores(action(empty))

    @contextmanager
    def empty_folder(self):
        """With an empty cache too, and the plug-in's module imported anew."""
        with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
            patch.setenv("ZERORL_CACHE", f"{scratch}/cache")
            patch.delitem(sys.modules, "own", raising=False)
            yield f"{scratch}/out"

    def run(self, spec, folder):
        return zerorl.run(spec, folder or default_folder("quickstart", spec))

    @rule(names=edits, folder=folders)
    def train(self, names, folder):
        self.edit(names)
        self.compare(lambda out: self.run(self.spec(), out), folder)

    @rule(names=edits, folder=folders, is_saved=st.booleans(), later=edits)
    def kill_and_resume(self, names, folder, is_saved, later):
        def dying(trainer, episodes, step, *spent):
            if step == self.steps:
                raise KeyboardInterrupt if is_saved else Killed
            return update(trainer, episodes, step, *spent)

        self.edit(names)
        self.steps, update = self.steps + 2 * bool(folder), GrpoTrainer.update
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(GrpoTrainer, "update", dying)
            if not is_saved:
                patch.setattr(experiment, "record_failure", lambda *_: None)
            try:
                self.run(self.spec(), folder)
            except (Killed, KeyboardInterrupt, zerorl.ZerorlError) as error:
                event(type(error).__name__)
        self.train(later, folder)

    @rule(names=edits)
    def extend(self, names):
        self.steps += 1
        self.train(names, "mine")

    @rule(names=edits, folder=st.sampled_from([None, "kid"]))
    def branch(self, names, folder):
        self.edit(names)
        self.compare(lambda out: self.run(self.spec(model="mine", **{"grpo.steps": 1}), out), folder)

    @rule(names=edits, model=st.sampled_from(["mine", "mine@0", "mine@2"]), folder=st.sampled_from([None, "score"]))
    def evaluate(self, names, model, folder):
        self.edit(names)
        self.compare(lambda out: zerorl.evaluate(model, out=out), folder)

    @rule(names=edits, seeds=st.sampled_from([[0], [0, 1], [1]]), folder=st.sampled_from([None, "study"]))
    def ablate(self, names, seeds, folder):
        def scores(study):
            runs = [untimed(run.path) for runs in study.runs.values() for run in runs.values()]
            return runs, study.table("differences").to_csv()

        self.edit(names)
        study = {"set": self.settings | {"grpo.steps": 1}, "grid": {"stages": ["none", "grpo"]}, "seeds": seeds}
        self.compare(lambda out: zerorl.ablate(study, out), folder, scores)

    @invariant()
    def nothing_finished_is_gone(self):
        for file in Path().rglob("run.json"):
            if (run := RunFolder(file.parent)).complete():
                kept = [run.report, *run.model.glob("*.safetensors"), *run.path.glob("episodes/*")]
                self.finished.setdefault(run.path, set()).update(map(file_digest, kept))
        for folder, digests in self.finished.items():
            assert digests <= {file_digest(file) for file in folder.rglob("*") if file.is_file()}


@pytest.mark.slow
def test_any_day_of_edits_ends_in_a_refusal_or_in_what_an_empty_folder_gives(guesser, tmp_path, monkeypatch):
    """ZERORL_TEST_DAYS=100 searches further."""
    monkeypatch.setattr(Day, "guesser", guesser)
    monkeypatch.setattr(results, "locally", lambda *_: nullcontext(in_this_process))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    days = int(os.environ.get("ZERORL_TEST_DAYS", 6))
    options = settings(
        max_examples=days, stateful_step_count=8, phases=[Phase.generate], suppress_health_check=HealthCheck
    )
    with chdir(tmp_path):
        run_state_machine_as_test(Day, settings=options)
