import shutil

import pytest

from zerorl.experiment import evaluation, sft_stage

from support.studies import SMALL, run_study, study_file


@pytest.fixture(scope="session")
def done(guesser, tmp_path_factory):
    """A finished study, and how often each shareable stage was computed."""
    folder, calls = tmp_path_factory.mktemp("study"), []
    arms = {"none": {"stages": "none"}, "rl": None, "sft": {"stages": "sft"}, "both": {"stages": "sft+grpo"}}
    file = study_file(folder, question="Why?", set=SMALL | {"model": guesser}, arms=arms, seeds=[0, 1])
    sample, train = evaluation.Evaluation._sample, sft_stage._train
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluation.Evaluation, "_sample", lambda e, *a: calls.append((e.step, a[1])) or sample(e, *a))
        patch.setattr(sft_stage, "_train", lambda *a: calls.append("sft") or train(*a))
        run_study(file, folder / "out")
    return folder / "out", calls


@pytest.fixture
def study(done, tmp_path):
    return shutil.copytree(done[0], tmp_path / "study")
