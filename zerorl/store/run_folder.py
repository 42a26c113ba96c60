"""A run folder: plain files, one writer at a time, each file replaced whole. `docs/runs.md` gives the format."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from zerorl.errors import ZerorlError
from zerorl.records import Episode
from zerorl.spec.loading import dump_spec, load_spec, stored_spec
from zerorl.spec.run import RunSpec
from zerorl.spec.saved_models import kept_model, kept_models
from zerorl.store.code import check_code
from zerorl.store.episodes import read_episodes, write_episodes
from zerorl.system.files import read_json, read_lines, remove, write_json, write_lines, write_text
from zerorl.system.images import copy_images, run_folders
from zerorl.system.locks import sole_writer

FORMAT_VERSION = 2
"""Format 2 only adds keys and fields to format 1, so both are read by the same code."""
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

    @property
    def shared(self) -> Path | None:
        """For a run at `STUDY/runs/ARM/SEED`, where the study keeps the work that its runs have in common."""
        study = self.path.resolve().parent.parent.parent
        return study / "shared" if (study / "study.json").is_file() else None

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def finished(self, spec: RunSpec | None = None) -> bool:
        """Whether the run has finished and, if `spec` is given, that asks for no further steps."""
        is_over = self.exists() and self.info()["status"] == "finished"
        return is_over and (spec is None or spec.last_step <= self.spec().last_step)

    def complete(self, spec: RunSpec | None = None) -> bool:
        return self.finished(spec) and self.report.exists()

    def info(self) -> dict[str, Any]:
        file = self.path / "run.json"
        if not self.exists():
            raise ZerorlError(f"{self.path} is not a run folder: it has no run.json.")
        return read_versioned(file)

    def spec(self) -> RunSpec:
        self.info()
        return stored_spec(self.path)

    def metrics(self) -> list[Metrics]:
        file = self.path / "metrics.jsonl"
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

    def scratch(self, stage: str) -> Path:
        """A folder from which a method's stage can resume. It is removed when the run has finished."""
        return self.path / stage

    def by_step(self, name: str, step: int) -> Path:
        """A folder in which a method keeps what it found out about the model of `step`."""
        return self.path / name / f"{step:05d}"

    def check(self, spec: RunSpec) -> None:
        """Refuse a folder that holds anything but this spec's run. A run with no results yet may be replaced."""
        self.check_settings(spec)
        if self.exists() and self.metrics():
            check_code(self.path, self.info(), spec.user_code)

    def check_settings(self, spec: RunSpec) -> None:
        if self.path.is_file():
            raise ZerorlError(f"{self.path} is a file. Choose a folder for the run.")
        if not self.exists():
            if any(file.name != "spec.yaml" or load_spec(file) != spec for file in self.path.glob("[!.]*")):
                raise ZerorlError(f"{self.path} holds other files. Choose a new or empty folder for the run.")
            return
        if not self.metrics():
            return
        stored, asked = self.spec().identity(), spec.identity()
        extends = spec.grpo_steps > stored["grpo.steps"]
        differing = [key for key in asked if stored[key] != asked[key] and not (extends and key == "grpo.steps")]
        if differing:
            changes = "; ".join(f"{key} is {stored[key]!r} there, not {asked[key]!r}" for key in differing[:3])
            raise ZerorlError(
                f"{self.path} holds a run with another spec: {changes}.\n"
                "Choose another folder with --out, or restore the setting to resume."
            )
        if extends and stored["grpo.steps"] and self.finished() and not self.checkpoint.exists():
            raise ZerorlError(
                f"{self.path} cannot be extended, since its checkpoint is gone. A study deletes it unless "
                "keep_checkpoints is set.\nBranch from its final weights with --from, or choose another folder."
            )

    def check_inputs(self, hashes: Mapping[str, str | None]) -> None:
        """Refuse data or starting weights that are not those that the run began with."""
        names, info = {"data_hash": "data", "extra_hash": "data", "model_hash": "starting model"}, self.info()
        if changed := [names[key] for key, value in hashes.items() if info.get(key, value) != value]:
            raise ZerorlError(
                f"The {changed[0]} of the run in {self.path} changed since it began. "
                "Restore it, or choose another folder with --out."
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
        write_text(self.path / "spec.yaml", dump_spec(spec))
        self._write_info({"format_version": FORMAT_VERSION, "status": "running", "error": None, **info})

    def reopen(self, spec: RunSpec, changes: Mapping[str, Any]) -> None:
        """Mark the run as under way with `spec`, which may have more steps. The model of an earlier end is kept."""
        stored, extended = self.spec(), self.info().get("extended", [])
        if spec.grpo_steps > stored.grpo_steps and self.checkpoint.exists():
            extended = sorted({*extended, stored.grpo_steps})
        self.update(**changes, format_version=FORMAT_VERSION, status="running", error=None, extended=extended)
        self.report.unlink(missing_ok=True)
        if spec.last_step > stored.last_step and self.model.exists():
            kept_model(self.path, stored.last_step).parent.mkdir(exist_ok=True)
            self.model.rename(kept_model(self.path, stored.last_step))
        if spec != stored:
            write_text(self.path / "spec.yaml", dump_spec(spec))

    def update(self, **changes: Any) -> None:
        self._write_info(self.info() | changes)

    def log(self, *rows: Metrics) -> None:
        write_lines(self.path / "metrics.jsonl", [*self.metrics(), *rows])

    def amend(self, metrics: Metrics) -> None:
        """Add to the last step's metrics."""
        *earlier, last = self.metrics()
        write_lines(self.path / "metrics.jsonl", [*earlier, last | metrics])

    def write_episodes(self, step: int, set_name: str, mode: str, episodes: Sequence[Episode]) -> None:
        seen = (text for e in episodes for move in e.moves for text in (move.observation, move.result))
        copy_images([*seen, *(episode.problem.question for episode in episodes)], self.images)
        write_episodes(self.episode_file(step, set_name, mode), episodes, {"step": step, "set": set_name, "mode": mode})

    def rewind(self, step: int) -> None:
        """Forget what was logged after `step`, since the weights that did it are gone."""
        write_lines(self.path / "metrics.jsonl", [row for row in self.metrics() if row["step"] <= step])
        for path in (*self.path.glob("episodes/[0-9]*-*.jsonl"), *self.path.glob("*/" + "[0-9]" * 5)):
            if int(path.name.partition("-")[0]) > step:
                remove(path)
        for path in (path for at, path in kept_models(self.path).items() if at > step):
            remove(path)

    def _write_info(self, info: Mapping[str, Any]) -> None:
        write_json(self.path / "run.json", info)


def study_run(arm_folder: str, seed: int) -> str:
    """Where a run is, from its study's folder."""
    return f"runs/{arm_folder}/seed{seed}"


def read_versioned(file: Path) -> dict[str, Any]:
    info = read_json(file, "format_version")
    if info["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ZerorlError(
            f"{file.parent} has format {info['format_version']}, not {FORMAT_VERSION}. Upgrade zerorl to read it."
        )
    return info
