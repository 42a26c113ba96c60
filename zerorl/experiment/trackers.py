"""Mirror a run's metrics to TensorBoard or Weights & Biases. The run folder stays the record."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any

from zerorl.errors import ZerorlError, brief
from zerorl.seeds import derive
from zerorl.spec.run import RunSpec
from zerorl.store.run_folder import Metrics, RunFolder
from zerorl.system.files import remove
from zerorl.system.progress import say


def check_tracker(log_to: str | None) -> None:
    if log_to and not find_spec(log_to):
        raise ZerorlError(f"log_to={log_to} needs that package: pip install {log_to}")


class TensorBoard:
    sent = -1

    def __init__(self, spec: RunSpec, folder: RunFolder) -> None:
        from torch.utils.tensorboard import SummaryWriter

        remove(folder.path / "tensorboard")  # it may hold steps that a resumed run takes again
        self.writer = SummaryWriter(folder.path / "tensorboard")
        self.close = self.writer.close

    def send(self, row: Metrics) -> None:
        for key in row.keys() - {"step"}:
            self.writer.add_scalar(key, row[key], row["step"])
        self.writer.flush()


class WeightsAndBiases:
    def __init__(self, spec: RunSpec, folder: RunFolder) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        path = folder.path.resolve()
        self.run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "zerorl"),
            name="/".join(path.parts[-2 if folder.shared else -1 :]),
            id=f"{derive(str(path), folder.metrics()[0]):016x}",  # the same when resumed, and new when begun anew
            resume="allow",
            dir=path,
            config=spec.flat(),
        )
        self.sent, self.close = self.run.step - 1, self.run.finish

    def send(self, row: Metrics) -> None:
        self.run.log({key: value for key, value in row.items() if key != "step"}, step=row["step"], commit=True)


@contextmanager
def tracking(spec: RunSpec, folder: RunFolder) -> Iterator[Callable[[], None]]:
    """Gives a function that sends whatever the folder has logged and the tracker lacks."""
    if not spec.log_to:
        yield lambda: None
        return
    try:
        tracker: Any = (TensorBoard if spec.log_to == "tensorboard" else WeightsAndBiases)(spec, folder)
    except Exception as error:  # a missing login, no network
        raise ZerorlError(f"Cannot start {spec.log_to}: {brief(error)}.\nMend that, and the run resumes.") from error

    def catch_up() -> None:
        try:
            for row in folder.metrics():
                if row["step"] > tracker.sent:
                    tracker.send(row)
                    tracker.sent = row["step"]
        except Exception as error:  # a mirror is not worth a run
            say(f"Warning: {spec.log_to} missed a step: {brief(error)}.")

    with closing(tracker):
        yield catch_up
        catch_up()
