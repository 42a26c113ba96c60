"""Send the rows of a run folder to a tracker."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from zerorl.extend import ZerorlError, brief, derive
from zerorl.extend.running import Metrics, RunFolder
from zerorl.extend.system import read_json, remove, say, write_json


class TensorBoard:
    def __init__(self, settings: dict[str, Any], folder: RunFolder) -> None:
        from torch.utils.tensorboard import SummaryWriter

        remove(folder.path / "tensorboard")  # It may hold steps that a resumed run takes again.
        self.writer = SummaryWriter(folder.path / "tensorboard")
        self.close, self.sent = self.writer.close, -1

    def send(self, rows: list[Metrics]) -> None:
        for row in (row for row in rows if row["step"] > self.sent):
            for key in row.keys() - {"step"}:
                self.writer.add_scalar(key, row[key], row["step"])
            self.sent = row["step"]
        self.writer.flush()


class WeightsAndBiases:
    """A logged step cannot be replaced there, so a run that takes steps again goes on as a new one in its group."""

    def __init__(self, settings: dict[str, Any], folder: RunFolder) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self.settings, self.folder, self.record = settings, folder, folder.path / "wandb" / "sent.json"
        self.state: dict[str, Any] = {"attempt": 0, "last": None}
        if self.record.exists():
            self.state = read_json(self.record, "last")
        self._start()

    def _start(self) -> None:
        import wandb

        path, attempt = self.folder.path.resolve(), self.state["attempt"]
        name = "/".join(path.parts[-2 if self.folder.shared else -1 :])
        self.run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "zerorl"),
            name=name,
            group=name,
            id=f"{derive(str(path), self.folder.metrics()[0]):016x}" + (f"-{attempt}" if attempt else ""),
            resume="allow",
            dir=path,
            config=self.settings,
        )
        self.sent = self.run.step - 1

    def send(self, rows: list[Metrics]) -> None:
        if self.state["last"] and self.state["last"] not in map(_stamp, rows):
            self.run.tags = (*(self.run.tags or ()), "abandoned")
            self.close()
            self.state = {"attempt": self.state["attempt"] + 1, "last": None}
            self._start()
        for row in (row for row in rows if row["step"] > self.sent):
            self.run.log({key: value for key, value in row.items() if key != "step"}, step=row["step"], commit=True)
            self.sent, self.state["last"] = row["step"], _stamp(row)
        write_json(self.record, self.state)

    def close(self) -> None:
        self.run.finish()


def _stamp(row: Metrics) -> list[Any]:
    """A step that is taken again does not take the same time."""
    return [row["step"], row.get("time/step")]


@contextmanager
def tracking(settings: dict[str, Any], folder: RunFolder) -> Iterator[Callable[[], None]]:
    """Gives a function that sends whatever the folder has logged and the tracker lacks."""
    name = settings["log_to"]
    try:
        tracker: Any = (TensorBoard if name == "tensorboard" else WeightsAndBiases)(settings, folder)
    except Exception as error:  # a missing login, no network
        raise ZerorlError(f"Cannot start {name}: {brief(error)}.\nMend that, and the run resumes.") from error

    def catch_up() -> None:
        try:
            tracker.send(folder.metrics())
        except Exception as error:  # a mirror is not worth a run
            say(f"Warning: {name} missed a step: {brief(error)}.")

    with closing(tracker):
        yield catch_up
        catch_up()
