"""DPO's training curve."""

from zerorl.extend.reporting import Addition, Chart, Summary, curves


def of_run(run: Summary) -> Addition:
    loss = curves(run.rows, {"dpo/loss": "loss"})
    return Addition(training_charts=[Chart("DPO loss", "0.69 is no preference either way.", loss)])
