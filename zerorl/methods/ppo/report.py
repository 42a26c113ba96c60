"""The training curves of the value head."""

from zerorl.extend.reporting import Addition, Chart, Summary, curves


def of_run(run: Summary) -> Addition:
    labels = {"train/value": "value", "train/reward": "reward", "train/value_loss": "squared error"}
    return Addition(training_charts=[Chart("Value head", "Means before each update.", curves(run.rows, labels))])
