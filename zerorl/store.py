"""A run folder: plain files, one writer at a time, each file replaced whole. `docs/runs.md` gives the format."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from zerorl.errors import ZerorlError
from zerorl.files import read_text, remove, write_text
from zerorl.records import Episode, Move, Problem, Turn, Verdict, common_prefix
from zerorl.settings import dump_spec, load_spec
from zerorl.spec import RunSpec

FORMAT_VERSION = 1
LOCK_SECONDS = 3  # the kernel of a killed `zerorl run` takes about a second to notice and let go
Metrics = dict[str, Any]


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoint = self.path / "checkpoint.pt"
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

    def finished(self) -> bool:
        return self.exists() and self.info()["status"] == "finished"

    def complete(self) -> bool:
        return self.finished() and self.report.exists()

    def info(self) -> dict[str, Any]:
        file = self.path / "run.json"
        if not self.exists():
            raise ZerorlError(f"{self.path} is not a run folder: it has no run.json.")
        return read_versioned(file)

    def spec(self) -> RunSpec:
        self.info()
        return load_spec(self.path / "spec.yaml")

    def metrics(self) -> list[Metrics]:
        file = self.path / "metrics.jsonl"
        return list(_read_lines(file, "step")) if file.exists() else []

    def episode_rows(self, pattern: str = "*") -> Iterator[dict[str, Any]]:
        for file in sorted((self.path / "episodes").glob(f"{pattern}.jsonl")):
            yield from _read_lines(file, "turns")

    def episodes(self, step: int, set_name: str, mode: str) -> list[Episode]:
        return [to_episode(row) for row in self.episode_rows(_episode_stem(step, set_name, mode))]

    def search(self, step: int) -> Path:
        """The folder for the verifier and the searches of the model at `step`."""
        return self.path / "search" / f"{step:05d}"

    def searches(self, step: int) -> list[dict[str, Any]]:
        file = self.search(step) / "searches.jsonl"
        return list(_read_lines(file, "nodes")) if file.exists() else []

    def check(self, spec: RunSpec) -> None:
        """Refuse a folder that holds anything but this spec's run. A run with no results yet may be replaced."""
        if self.path.is_file():
            raise ZerorlError(f"{self.path} is a file. Choose a folder for the run.")
        if not self.exists():
            if any(file.name != "spec.yaml" or load_spec(file) != spec for file in self.path.glob("[!.]*")):
                raise ZerorlError(f"{self.path} holds other files. Choose a new or empty folder for the run.")
        elif self.metrics() and (stored := self.spec().flat()) != (asked := spec.flat()):
            changes = [
                f"{key} is {stored[key]!r} there, not {asked[key]!r}" for key in asked if stored[key] != asked[key]
            ]
            raise ZerorlError(
                f"{self.path} holds a run with another spec: {'; '.join(changes[:3])}.\n"
                "Choose another folder with --out, or restore the setting to resume."
            )

    def check_inputs(self, hashes: Mapping[str, str]) -> None:
        names = {"data_hash": "data", "reward_hash": "environment" if self.spec().agent.env else "reward"}
        if changed := [names[key] for key in hashes if hashes[key] != self.info()[key]]:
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

    def update(self, **changes: Any) -> None:
        self._write_info(self.info() | changes)

    def log(self, *rows: Metrics) -> None:
        write_lines(self.path / "metrics.jsonl", [*self.metrics(), *rows])

    def write_episodes(self, step: int, set_name: str, mode: str, episodes: Iterable[Episode]) -> None:
        label = {"step": step, "set": set_name, "mode": mode}
        file = self.path / "episodes" / f"{_episode_stem(step, set_name, mode)}.jsonl"
        write_episodes(file, episodes, label)

    def rewind(self, step: int) -> None:
        """Forget what was logged after `step`, since the weights that did it are gone."""
        write_lines(self.path / "metrics.jsonl", [row for row in self.metrics() if row["step"] <= step])
        for path in (*self.path.glob("episodes/[0-9]*-*.jsonl"), *self.path.glob("search/[0-9]*[0-9]")):
            if int(path.name.partition("-")[0]) > step:
                remove(path)

    def _write_info(self, info: Mapping[str, Any]) -> None:
        write_text(self.path / "run.json", json.dumps(info, indent=2) + "\n")


@contextmanager
def sole_writer(folder: Path, patience: float | None = None) -> Iterator[None]:
    """Be the only writer. The system frees the lock when its process ends, however it ends."""
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=patience or LOCK_SECONDS)
    except Timeout:
        raise ZerorlError(
            f"Another process is writing to {folder}. Wait for it, stop it, or choose another folder with --out."
        ) from None
    except OSError as error:
        raise ZerorlError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def study_run(arm_folder: str, seed: int) -> str:
    """Where a run is, from its study's folder."""
    return f"runs/{arm_folder}/seed{seed}"


def write_lines(file: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(file, "".join(json.dumps(row) + "\n" for row in rows))


def write_episodes(file: Path, episodes: Iterable[Episode], label: Mapping[str, Any] | None = None) -> None:
    write_lines(file, ({**(label or {}), **_to_row(episode)} for episode in episodes))


def read_episodes(file: Path) -> list[Episode]:
    return [to_episode(row) for row in _read_lines(file, "turns")]


def read_json(file: Path, key: str) -> dict[str, Any]:
    return _parse(read_text(file), str(file), key)


def read_versioned(file: Path) -> dict[str, Any]:
    info = read_json(file, "format_version")
    if info["format_version"] != FORMAT_VERSION:
        raise ZerorlError(
            f"{file.parent} has format {info['format_version']}, not {FORMAT_VERSION}. Upgrade zerorl to read it."
        )
    return info


def _episode_stem(step: int, set_name: str, mode: str) -> str:
    return f"{step:05d}-{set_name}-{mode}"


def _to_row(episode: Episode) -> dict[str, Any]:
    """A turn's prompt leaves out the `shared` tokens that begin the turn before, or a file would grow quadratically."""
    turns: list[dict[str, Any]] = []
    before: list[int] = []
    for turn in episode.turns:
        shared = common_prefix(before, turn.prompt_ids)
        own = asdict(replace(turn, prompt_ids=turn.prompt_ids[shared:])) | {"shared": shared or None}
        turns.append({key: value for key, value in own.items() if value is not None})
        before = turn.prompt_ids + turn.ids
    return asdict(replace(episode, turns=[])) | {"turns": turns}


def to_episode(row: Mapping[str, Any]) -> Episode:
    numbers = row["problem"]["numbers"]
    problem = Problem(**row["problem"] | {"numbers": numbers and tuple(numbers)})
    turns: list[Turn] = []
    for stored in map(dict, row["turns"]):
        if shared := stored.pop("shared", 0):
            stored["prompt_ids"] = (turns[-1].prompt_ids + turns[-1].ids)[:shared] + stored["prompt_ids"]
        move = stored.pop("move", None)
        turns.append(Turn(**stored, move=move and Move(**move)))
    return Episode(
        problem, row["group"], turns, Verdict(**row["verdict"]), row["formatted"], row["rewards"], row["reward"]
    )


def _read_lines(file: Path, key: str) -> Iterator[dict[str, Any]]:
    for i, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            yield _parse(line, f"{file}, line {i}", key)


def _parse(text: str, where: str, key: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict) or key not in value:
        raise ZerorlError(f"{where} is damaged: it is not a JSON object with '{key}'. Restore the file from a copy.")
    return value
