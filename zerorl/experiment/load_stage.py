"""The stage `load`: another model's weights take the place of training, so the two models are compared in one run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zerorl.experiment.experiment import Experiment


def run_load(experiment: "Experiment") -> None:
    experiment.folder.rewind(0)
    experiment.drop_policy()
    experiment.policy = experiment.load_policy(str(experiment.spec.load.model))
    row = {"step": 1} | experiment.evaluate(1)
    experiment.before_change()
    experiment.folder.log(row)
