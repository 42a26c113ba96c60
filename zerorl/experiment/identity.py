"""What a result is a function of. Everything that reuses work asks here whether that is still the same.

An identity is made of contents: the settings that matter, the problems of every set, the weights of each model, the
files that settings name, the plug-ins with all that they read, and the grader.
"""

import copy
import secrets
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from zerorl import migrations
from zerorl.errors import ChangedError
from zerorl.experiment import build
from zerorl.experiment.preparation import method_task, prepare_problems, problems_of, with_validation
from zerorl.experiment.regrading import regrading_change
from zerorl.grading.version import GRADER_DIGEST
from zerorl.inference.task import Task
from zerorl.migrations.plugins import is_same_plugin, with_todays_names
from zerorl.plugins.fingerprint import Fingerprint
from zerorl.plugins.loading import record_code, running
from zerorl.plugins.opened_files import changed_files, files_read
from zerorl.records import Problem
from zerorl.seeds import derive
from zerorl.spec.run import FIELDS, RunSpec
from zerorl.spec.saved_models import STARTING_MODEL
from zerorl.spec.section import INPUT_PATH
from zerorl.store.code import source_file
from zerorl.store.run_folder import RunFolder
from zerorl.system.digests import path_digest, text_digest

NAMES_OF_CONTENTS = ("model", "data.source", "data.folder")
"""These settings only say where something is. A run resumes after it has moved, if its contents are the same."""
OUTSIDE_EPISODES = {"source", "sampler", "collector", "generator", "reward", "advantage", "loss", "optimizer"}
OUTSIDE_EPISODES |= {"callback", "metric", "stage"}
"""The roles of the plug-ins that have no part in how an evaluation's episode goes."""


class Contents(NamedTuple):
    task: Callable[[], Task]
    """Gives the task, before any filter that samples. Only a run of another grader or an earlier format needs it."""
    inputs: dict[str, str]
    """Digests of the models, problems and files, each under the words that a message uses for it."""
    code: dict[str, Fingerprint]


class Identity:
    """A spec, and the contents of all that it names. Those are read once, when they are first needed."""

    def __init__(self, spec: RunSpec, task: Task | None = None) -> None:
        self.spec, self.contents = spec, cache(partial(_read_contents, spec, task))

    def with_seed(self, seed: int) -> Self:
        """No input depends on the seed, so a study's seeds share them."""
        return self.with_spec(self.spec.model_copy(update={"seed": seed}))

    def with_spec(self, spec: RunSpec) -> Self:
        """For a spec that names the same inputs."""
        other = copy.copy(self)
        other.spec = spec
        return other

    def record(self) -> dict[str, Any]:
        """The entries of `run.json`. The plug-ins' own are added as they run."""
        return {"settings": self.spec.identity(), "inputs": self.contents().inputs, "grader": GRADER_DIGEST}


def _read_contents(spec: RunSpec, task: Task | None) -> Contents:
    """Without a `task`, the problems are loaded anew. No reward is called and no server is asked.

    What the tokenizer and pass rates drop follows from the other inputs, so a plain task is known without torch.
    """
    spec.check_trusted()
    code = record_code(spec.user_code)
    unchecked = spec.model_copy(update={"reward": spec.reward.model_copy(update={"check": False})})
    if task is None:
        with running(spec.user_code, is_check=True):
            if task := method_task(unchecked):
                task.close()
                task = with_validation(task, spec)
    train, sets = (task.loaded or (task.train, task.sets)) if task else problems_of(spec)
    named = {"the training problems": train} | {f"the set {name}": problems for name, problems in sets.items()}
    inputs = {STARTING_MODEL: build.pretrained(spec).digest()}
    inputs |= {name: problems_digest(problems, bool(code)) for name, problems in named.items()}
    if task and type(task) is not Task:  # A tool's docstring and a game's instructions are part of the prompt.
        inputs["the prompt"] = text_digest(ascii((task.prompt.before, task.prompt.after, task.prompt.stop)))
    make_task = cache(lambda: task or with_validation(prepare_problems(unchecked), spec))
    return Contents(make_task, inputs | _named_inputs(spec), code)


def problems_digest(problems: Iterable[Problem], with_columns: bool) -> str:
    """The source's other columns matter only if a plug-in can read them."""
    rows = [
        (
            p.id,
            getattr(p.question, "messages", p.question),
            p.answer,
            p.solution,
            p.level,
            p.subject,
            p.numbers,
            p.grader,
        )
        + ((p.extra, p.source_columns) if with_columns else ())
        for p in problems
    ]
    return text_digest(ascii(rows))


def episodes_key(spec: RunSpec, *more: object, roles: Collection[str] = ()) -> str:
    """A name under which to cache graded episodes of the spec's model, or anything that follows from them.

    `more` are the problems, the prompt and the sampling. Plug-ins that only train count if their role is in `roles`.
    """
    code = record_code(acting_plugins(spec, roles))
    plugins = [(found.digest, files_read(found, named_only=True)) for found in code.values()]
    if any(found.incomparable or found.leftover_state for found in code.values()):
        return secrets.token_hex(8)  # What cannot be compared is never found again.
    model = build.pretrained(spec)
    sampled = model.digest(), model.settings, spec.device, spec.precision, spec.conditions
    more += (spec.lora.quantize,) if spec.lora.quantize else ()
    return f"{derive(GRADER_DIGEST, sampled, _named_inputs(spec, with_models=False), plugins, *more):016x}"


def acting_plugins(spec: RunSpec, roles: Collection[str] = ()) -> dict[str, str]:
    """The plug-ins that take part in an episode, such as an environment or a tool, and those that have `roles`."""
    only_train = OUTSIDE_EPISODES - set(roles)
    return {name: role for name, role in spec.user_code.items() if role not in only_train}


def check_folder(folder: RunFolder, identity: Identity) -> None:
    """Refuse a folder that holds anything but this spec's run on today's inputs. One with no results is free."""
    folder.check_is_ours(spec := identity.spec)
    if not folder.has_results():
        return
    check_settings(folder, spec)
    check_inputs(folder, identity)
    model: Any = build.pretrained(spec)
    if spec.is_served and (answer := model.changed_answer(folder, identity.contents().task())):
        raise _changed(folder, "served model", answer)
    for name, found in identity.contents().code.items():
        if found.incomparable:
            raise ChangedError(
                f"The {spec.user_code[name]} {name} reads a {min(found.incomparable.values())}, which cannot be "
                f"compared with that of the run in {folder.path}.\n"
                "Choose another folder. To be able to resume, create that object inside the plug-in."
            )


def check_settings(folder: RunFolder, spec: RunSpec) -> None:
    """Only `grpo.steps` may differ, and only by being higher."""
    info, stored_spec, asked = folder.info(), folder.spec(), spec.identity()
    stored = stored_spec.identity()
    if edited := [key for key, value in info.get("settings", {}).items() if stored.get(key, value) != value]:
        raise ChangedError(
            f"{folder.path / 'spec.yaml'} was edited after its run began, when {edited[0]} was "
            f"{info['settings'][edited[0]]!r}.\nRestore it, and make the change in an override or a copy of the file."
        )
    exempt: tuple[str, ...] = NAMES_OF_CONTENTS
    if migrations.is_earlier(info):
        exempt, stored = migrations.compared_by_content(info), with_todays_names(stored, spec.user_code)
    extends = spec.grpo_steps > stored["grpo.steps"]
    differing = [key for key in asked if stored[key] != asked[key] and not (extends and key == "grpo.steps")]
    if set(differing) - set(exempt):
        raise _other_spec(folder, differing, stored, asked)
    needs_checkpoint = (extends and stored_spec.grpo_steps and folder.finished()) or info.get("extended")
    if needs_checkpoint and not folder.finished(spec.last_step) and not folder.checkpoint.exists():
        raise ChangedError(
            f"{folder.path} cannot be extended, since its checkpoint is gone. A study deletes it unless "
            "keep_checkpoints is set.\nStart a branch from its final weights, or choose another folder."
        )


def check_inputs(folder: RunFolder, identity: Identity) -> None:
    """Refuse data, weights, plug-ins or a grader that are not those that the run began with."""
    info, spec, today = folder.info(), identity.spec, identity.contents()
    if not migrations.is_earlier(info):
        changed = [name for name, digest in today.inputs.items() if info["inputs"].get(name) != digest]
    elif spec.is_served or migrations.began_with(info, build.pretrained(spec).folder(needs_weights=True)):
        changed = migrations.changed_problems(info, spec.flat(), today.task(), folder.finished(spec.last_step))
    else:
        changed = [STARTING_MODEL]
    if changed:
        stored, asked = folder.spec().identity(), spec.identity()
        if renamed := [key for key in NAMES_OF_CONTENTS if stored[key] != asked[key]]:
            raise _other_spec(folder, renamed, stored, asked)
        is_model = changed[0] == STARTING_MODEL
        raise _changed(folder, "starting model" if is_model else "data", spec.model if is_model else ", ".join(changed))
    for name, change in changed_plugins(folder, identity).items():
        if name not in info.get("failed_plugins", ()):  # One that made the run fail may have been mended.
            raise _changed(folder, spec.user_code[name], change)
    # A run from before graders were recorded may still be finished. Its report then says where the grader changed.
    if ("grader" in info or folder.finished(spec.last_step)) and (verdict := regrading_change(folder, today.task)):
        raise _changed(folder, "grader", verdict)


def changed_plugins(folder: RunFolder, identity: Identity) -> dict[str, str]:
    """For each plug-in that is not the run's own, what differs."""
    info, changes = folder.info(), {}
    for name, found in identity.contents().code.items():
        if migrations.is_earlier(info):
            is_same = is_same_plugin(info, identity.spec.user_code, name, found)
        else:
            is_same = info["code"].get(name) == found.digest
        if not is_same:
            kept = f". What it was is in {file}" if (file := source_file(folder.path, name)).exists() else ""
            changes[name] = f"{name}, or a value that it reads{kept}"
        elif files := changed_files(info.get("files", {}).get(name, {})):
            changes[name] = f"{name} reads {files[0]}, which is no longer the same"
        elif name in info.get("leftover_state", ()) and not found.leftover_state:
            changes[name] = f"{name} began with variables that an earlier run had changed"
    return changes


def _named_inputs(spec: RunSpec, with_models: bool = True) -> dict[str, str]:
    """Teachers, and the files and folders that a method's settings name. A study checks a teacher that is an arm."""
    flat = spec.flat()
    keys = [
        key for key, info in FIELDS.items() if INPUT_PATH in info.metadata and flat[key] not in (None, info.default)
    ]
    found = {f"the contents of {key}": path_digest(Path(flat[key]).expanduser()) for key in keys}
    others = [model for model in spec.other_models if with_models and not model.startswith("arm:")]
    return found | {f"the model {model}": build.pretrained(build.teacher(spec, model)).digest() for model in others}


def _other_spec(folder: RunFolder, keys: list[str], stored: dict[str, Any], asked: dict[str, Any]) -> ChangedError:
    changes = "; ".join(f"{key} is {stored[key]!r} there, not {asked[key]!r}" for key in keys[:3])
    return ChangedError(
        f"{folder.path} holds a run with another spec: {changes}.\n"
        "Choose another folder, or restore the setting to resume."
    )


def _changed(folder: RunFolder, what: str, details: str) -> ChangedError:
    return ChangedError(
        f"The {what} of the run in {folder.path} changed since it began: {details}.\n"
        "Restore it, or choose another folder."
    )
