"""What a result is a function of. Everything that reuses work asks here whether that is still the same.

An identity is made of contents: the settings that matter, the problems of every set, the weights of each model, the
files that settings name, the plug-ins with all that they read, and the grader.
"""

import secrets
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from zerorl.errors import ChangedError
from zerorl.experiment import earlier_formats
from zerorl.experiment.preparation import method_task, prepare_problems, problems_of
from zerorl.experiment.regrading import regrading_change
from zerorl.experiment.served_models import served_change
from zerorl.generate.task import Task
from zerorl.grading.version import GRADER_DIGEST
from zerorl.plugins.fingerprint import Fingerprint
from zerorl.plugins.loading import record_code, running
from zerorl.plugins.methods import Method
from zerorl.plugins.opened_files import changed_files, files_read
from zerorl.policy.pretrained import model_identity
from zerorl.records import Problem
from zerorl.seeds import derive
from zerorl.spec.run import RunSpec, spec_fields
from zerorl.spec.saved_models import STARTING_MODEL
from zerorl.spec.section import INPUT_PATH
from zerorl.store.code import source_file
from zerorl.store.run_folder import RunFolder
from zerorl.system.digests import path_digest, text_digest

NAMES_OF_CONTENTS = ("model", "data.source", "data.folder")
"""These settings only say where something is. A run resumes after it has moved, if its contents are the same."""
OUTSIDE_EPISODES = {
    *(
        "source",
        "sampler",
        "collector",
        "generator",
        "reward",
        "advantage",
        "loss",
        "optimizer",
        "callback",
        "metric",
        "stage",
    )
}
"""The roles of the plug-ins that have no part in how an evaluation's episode goes."""


@dataclass(frozen=True)
class Identity:
    spec: RunSpec
    task: Callable[[], Task]
    """Gives the task, before any filter that samples. Only a run of another grader or an earlier format needs it."""
    inputs: dict[str, str]
    """Digests of the models, problems and files, each under the words that a message uses for it."""
    code: dict[str, Fingerprint]

    def record(self) -> dict[str, Any]:
        """The entries of `run.json`. The plug-ins' own are added as they run."""
        return {"settings": self.spec.identity(), "inputs": self.inputs, "grader": GRADER_DIGEST}


def identify(spec: RunSpec, task: Task | None = None) -> Identity:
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
    train, sets = (task.loaded or (task.train, task.sets)) if task else problems_of(spec)
    named = {"the training problems": train} | {f"the set {name}": problems for name, problems in sets.items()}
    inputs = {STARTING_MODEL: model_identity(spec)}
    inputs |= {name: problems_digest(problems, bool(code)) for name, problems in named.items()}
    if task and type(task) is not Task:  # A tool's docstring and a game's instructions are part of the prompt.
        inputs["the prompt"] = text_digest(ascii((task.prompt.before, task.prompt.after, task.prompt.stop)))
    return Identity(spec, cache(lambda: task or prepare_problems(unchecked)), inputs | _named_inputs(spec), code)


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
    adapting = [method for method in spec.methods if type(method).adapt_policy is not Method.adapt_policy]
    adapted = [getattr(spec, section) for method in adapting for section in method.sections]  # such as its attention
    model = model_identity(spec), adapted, spec.device, spec.precision, spec.conditions
    return f"{derive(GRADER_DIGEST, model, _named_inputs(spec, with_models=False), plugins, *more):016x}"


def acting_plugins(spec: RunSpec, roles: Collection[str] = ()) -> dict[str, str]:
    """The plug-ins that take part in an episode, such as an environment or a tool, and those that have `roles`."""
    only_train = OUTSIDE_EPISODES - set(roles)
    return {name: role for name, role in spec.user_code.items() if role not in only_train}


def check_folder(folder: RunFolder, spec: RunSpec, identity: Callable[[], Identity] | None = None) -> None:
    """Refuse a folder that holds anything but this spec's run on today's inputs. One with no results is free."""
    folder.check_is_ours(spec)
    if not folder.has_results():
        return
    check_settings(folder, spec)
    today = replace(identity(), spec=spec) if identity else identify(spec)  # A study's seeds share one.
    check_inputs(folder, today)
    if spec.is_served and (answer := served_change(folder, spec, today.task())):
        raise _changed(folder, "served model", answer)
    for name, found in today.code.items():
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
            f"{info['settings'][edited[0]]!r}.\nRestore it, and make the change with --set or in a copy of the file."
        )
    exempt = NAMES_OF_CONTENTS if "inputs" in info else earlier_formats.compared_by_content(info)
    stored = stored if "inputs" in info else earlier_formats.with_todays_names(stored, spec)
    extends = spec.grpo_steps > stored["grpo.steps"]
    differing = [key for key in asked if stored[key] != asked[key] and not (extends and key == "grpo.steps")]
    if set(differing) - set(exempt):
        raise _other_spec(folder, differing, stored, asked)
    needs_checkpoint = (extends and stored_spec.grpo_steps and folder.finished()) or info.get("extended")
    if needs_checkpoint and not folder.finished(spec) and not folder.checkpoint.exists():
        raise ChangedError(
            f"{folder.path} cannot be extended, since its checkpoint is gone. A study deletes it unless "
            "keep_checkpoints is set.\nBranch from its final weights with --from, or choose another folder."
        )


def check_inputs(folder: RunFolder, identity: Identity) -> None:
    """Refuse data, weights, plug-ins or a grader that are not those that the run began with."""
    info, spec = folder.info(), identity.spec
    if "inputs" in info:
        changed = [name for name, digest in identity.inputs.items() if info["inputs"].get(name) != digest]
    else:
        changed = earlier_formats.changed_inputs(folder, spec, identity.task())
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
    if ("grader" in info or folder.finished(spec)) and (verdict := regrading_change(folder, identity.task)):
        raise _changed(folder, "grader", verdict)


def changed_plugins(folder: RunFolder, identity: Identity) -> dict[str, str]:
    """For each plug-in that is not the run's own, what differs."""
    info, changes = folder.info(), {}
    for name, found in identity.code.items():
        if "inputs" not in info:
            is_same = earlier_formats.is_same_plugin(info, identity.spec, name, found)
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
    keys = [key for key, info in spec_fields() if INPUT_PATH in info.metadata and flat[key] not in (None, info.default)]
    found = {f"the contents of {key}": path_digest(Path(flat[key]).expanduser()) for key in keys}
    others = [model for model in spec.other_models if with_models and not model.startswith("arm:")]
    return found | {f"the model {model}": model_identity(spec.as_teacher(model)) for model in others}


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
