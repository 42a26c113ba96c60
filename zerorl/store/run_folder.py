"""A run folder: plain files, one writer at a time, each file replaced whole or appended to. See `docs/runs.md`."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from zerorl.errors import ZerorlError
from zerorl.plugins import registry
from zerorl.records import Episode
from zerorl.spec.loading import dump_spec, stored_spec
from zerorl.spec.run import RunSpec
from zerorl.spec.saved_models import kept_model, kept_models
from zerorl.store.episodes import read_episodes, write_episodes
from zerorl.system.files import append_text, read_json, read_lines, remove, write_json, write_text
from zerorl.system.images import copy_images, run_folders
from zerorl.system.locks import sole_writer
from zerorl.system.trust import trust_file

FORMAT_VERSION = 3
"""Each format only adds keys and fields to the one before, so all are read by the same code."""
SHARDS = "checkpoint-shards"
Metrics = dict[str, Any]


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoint = self.path / "checkpoint.pt"
        self.images = self.path / "images"
        if self.images.is_dir():
            run_folders.add(self.images.resolve())
        self.index = self.path / "index"
        self.model = self.path / "model"
        self.notebook = self.path / "train.ipynb"
        self.report = self.path / "report.html"
        self.metrics_file = self.path / "metrics.jsonl"
        self._logged: tuple[object, list[Metrics]] = None, []
        """The rows of that file, and its stamp when they were read or written."""
        self._lines: tuple[object, list[str]] = None, []
        """The same for its lines, if this object wrote them."""

    @property
    def shared(self) -> Path | None:
        """For a run at `STUDY/runs/ARM/SEED`, where the study keeps the work that its runs have in common."""
        study = self.path.resolve().parent.parent.parent
        return study / "shared" if (study / "study.json").is_file() else None

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def has_results(self) -> bool:
        return self.exists() and bool(self.metrics())

    def finished(self, last_step: int = 0) -> bool:
        """Whether the run has finished, and a spec that ends at `last_step` would add nothing to it.

        A budget or a callback that ended the run would end a longer one at the same step.
        """
        if not self.exists() or (info := self.info())["status"] != "finished":
            return False
        return not last_step or bool(info.get("ended_after")) or last_step <= self.spec().last_step

    def complete(self, last_step: int = 0) -> bool:
        return self.finished(last_step) and self.report.exists()

    def info(self) -> dict[str, Any]:
        file = self.path / "run.json"
        if not self.exists():
            raise ZerorlError(f"{self.path} is not a run folder: it has no run.json.")
        return read_versioned(file)

    def spec(self) -> RunSpec:
        self.info()
        return stored_spec(self.path)

    def metrics(self) -> list[Metrics]:
        """The rows are shared between calls, so a caller that changes one must copy it."""
        if self._logged[0] != (stamp := self._stamp()):
            self._logged = stamp, self._read_metrics()
        return list(self._logged[1])

    def _stamp(self) -> object:
        stat = self.metrics_file.stat() if self.metrics_file.exists() else None
        return stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def _read_metrics(self) -> list[Metrics]:
        file = self.metrics_file
        rows: list[Metrics] = []
        try:
            rows.extend(read_lines(file, "step") if file.exists() else ())
        except ZerorlError:
            # In a run that was killed, the last line may be half written. Resuming takes that step again.
            if self.finished() or len(file.read_bytes().strip().splitlines()) != len(rows) + 1:
                raise
        return rows

    def episode_rows(self, pattern: str = "*") -> Iterator[dict[str, Any]]:
        for file in sorted((self.path / "episodes").glob(f"{pattern}.jsonl")):
            yield from read_lines(file, "turns")

    def episodes(self, step: int, set_name: str, mode: str) -> list[Episode]:
        file = self.episode_file(step, set_name, mode)
        return read_episodes(file) if file.exists() else []

    def episode_file(self, step: int, set_name: str, mode: str) -> Path:
        return self.path / "episodes" / f"{step:05d}-{set_name}-{mode}.jsonl"

    def training_files(self) -> list[Path]:
        """The episodes that any stage has learnt from."""
        pattern = rf"\d+-train-({'|'.join(['training', *registry.names('stage')])})"
        return sorted(file for file in self.path.glob("episodes/*.jsonl") if re.fullmatch(pattern, file.stem))

    def scratch(self, stage: str) -> Path:
        """A folder from which a method's stage can resume. It is removed when the run has finished."""
        return self.path / stage

    def by_step(self, name: str, step: int) -> Path:
        """A folder in which a method keeps what it found out about the model of `step`."""
        return self.path / name / f"{step:05d}"

    def check_is_ours(self, spec: RunSpec) -> None:
        """A run that was killed as it began may have left only its spec, which is then known by its exact text."""
        if self.path.is_file():
            raise ZerorlError(f"{self.path} is a file. Choose a folder for the run.")
        for file in () if self.exists() else self.path.glob("[!.]*"):
            if file.name != "spec.yaml" or file.read_bytes() != dump_spec(spec).encode():
                raise ZerorlError(
                    f"{self.path} holds other files, such as {file.name}. Choose a new or empty folder for the run."
                )

    def locked(self) -> AbstractContextManager[None]:
        return sole_writer(self.path)

    def busy(self) -> bool:
        """Whether a writer holds the folder now."""
        try:
            if (self.path / ".lock").exists():
                with FileLock(self.path / ".lock", timeout=0):
                    pass
        except OSError as error:  # a folder that we may only read has no writer of ours
            return isinstance(error, Timeout)
        return False

    def create(self, spec: RunSpec, info: Mapping[str, Any]) -> None:
        self._write_spec(spec)
        self._write_info({"format_version": FORMAT_VERSION, "status": "running", "error": None, **info})

    def reopen(self, spec: RunSpec, changes: Mapping[str, Any]) -> None:
        """Mark the run as under way with `spec`, which may have more steps. An earlier end keeps its results.

        The record of the settings is written last, so that a kill in between does not look like an edited spec.
        """
        stored, extended = self.spec(), self.info().get("extended", [])
        if spec.last_step > stored.last_step:
            extended = sorted({*extended, stored.grpo_steps}) if self.checkpoint.exists() else extended
            if self.complete():
                shutil.copyfile(self.report, self.path / f"report-step-{stored.last_step}.html")
        self.update(
            **{**changes, "settings": {}},
            format_version=FORMAT_VERSION,
            status="running",
            error=None,
            extended=extended,
        )
        self.report.unlink(missing_ok=True)
        if spec.last_step > stored.last_step and self.model.exists():
            kept_model(self.path, stored.last_step).parent.mkdir(exist_ok=True)
            self.model.rename(kept_model(self.path, stored.last_step))
        self._write_spec(spec)
        self.update(settings=spec.identity())

    def update(self, **changes: Any) -> None:
        self._write_info(self.info() | changes)

    def log(self, *rows: Metrics) -> None:
        """Append to the file, unless another writer left it, which may have ended in the middle of a line."""
        earlier, (stamp, lines) = self.metrics(), self._lines
        if stamp is None or stamp != self._logged[0] or len(rows) > 1:  # Several rows must arrive together.
            return self._write_metrics([*earlier, *rows])
        added = [json.dumps(row) + "\n" for row in rows]
        append_text(self.metrics_file, "".join(added))
        self._remember([*earlier, *map(json.loads, added)], [*lines, *added])

    def amend(self, metrics: Metrics) -> None:
        """Add to the last step's metrics."""
        *earlier, last = self.metrics()
        self._write_metrics([*earlier, last | metrics], unchanged=len(earlier))

    def _write_metrics(self, rows: list[Metrics], unchanged: int = 0) -> None:
        lines = self._lines[1][:unchanged] if self._lines[0] == self._stamp() else []
        added = [json.dumps(row) + "\n" for row in rows[len(lines) :]]
        write_text(self.metrics_file, "".join([*lines, *added]))
        self._remember([*rows[: len(lines)], *map(json.loads, added)], [*lines, *added])

    def _remember(self, rows: list[Metrics], lines: list[str]) -> None:
        self._logged, self._lines = (stamp := self._stamp(), rows), (stamp, lines)

    def write_episodes(self, step: int, set_name: str, mode: str, episodes: Sequence[Episode]) -> None:
        seen = (text for e in episodes for move in e.moves for text in (move.observation, move.result))
        copy_images([*seen, *(episode.problem.question for episode in episodes)], self.images)
        write_episodes(self.episode_file(step, set_name, mode), episodes, {"step": step, "set": set_name, "mode": mode})

    def rewind(self, step: int) -> None:
        """Forget what was logged after `step`, since the weights that did it are gone."""
        self._write_metrics([row for row in self.metrics() if row["step"] <= step])
        for path in (*self.path.glob("episodes/[0-9]*-*.jsonl"), *self.path.glob("*/" + "[0-9]" * 5)):
            if int(path.name.partition("-")[0]) > step:
                remove(path)
        for path in (path for at, path in kept_models(self.path).items() if at > step):
            remove(path)

    def _write_spec(self, spec: RunSpec) -> None:
        write_text(self.path / "spec.yaml", dump_spec(spec))
        trust_file(self.path / "spec.yaml")

    def _write_info(self, info: Mapping[str, Any]) -> None:
        write_json(self.path / "run.json", info)


def study_run(arm_folder: str, seed: int) -> str:
    """Where a run is, from its study's folder."""
    if Path(arm_folder).name != arm_folder or arm_folder == "..":
        raise ZerorlError(f"The study's study.json is damaged: '{arm_folder[:80]}' is no name for an arm's folder.")
    return f"runs/{arm_folder}/seed{seed}"


def read_versioned(file: Path) -> dict[str, Any]:
    info = read_json(file, "format_version")
    if info["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ZerorlError(
            f"{file.parent} has format {info['format_version']}, not {FORMAT_VERSION}. Upgrade zerorl to read it."
        )
    return info
