"""Compare today's inputs with what run folders of formats 1 and 2 recorded of theirs. Resuming makes them format 3."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType
from typing import Any

from zerorl.generate.task import Task
from zerorl.plugins.fingerprint import Fingerprint, Reader
from zerorl.plugins.loading import find_plugin, name_by_digest
from zerorl.plugins.opened_files import files_read
from zerorl.records import ChatQuestion
from zerorl.spec.run import RunSpec
from zerorl.spec.saved_models import STARTING_MODEL, began_with
from zerorl.store.run_folder import RunFolder
from zerorl.system.digests import text_digest

WHOLE_ARRAY = 200_000  # Format 2 sampled the elements of a larger array.


def compared_by_content(info: Mapping[str, Any]) -> tuple[str, ...]:
    """The settings whose names need not agree. Of a model on the hub, only the name was recorded."""
    return ("data.source", "data.folder", "model") if info.get("model_hash") else ("data.source", "data.folder")


def changed_inputs(folder: RunFolder, spec: RunSpec, task: Task) -> list[str]:
    """The digests of the problems were taken after the pass-rate filter. A run that goes on checks those itself."""
    info = folder.info()
    if not spec.is_served and not began_with(info, spec.pretrained(needs_weights=True)):
        return [STARTING_MODEL]
    problems = [problem for problems in (task.train, *task.sets.values()) for problem in problems]
    if spec.prompt.style == "chat" and any(isinstance(problem.question, ChatQuestion) for problem in problems):
        return ["its conversations were sent as one message, and now keep their roles"]
    if spec.data.pass_rate:
        return ["its problems before data.pass_rate were not recorded"] if folder.finished(spec) else []
    if info["data_hash"] != task.hash() or info.get("extra_hash") not in (None, task.hash(extra=True)):
        return ["the problems"]
    return []


def is_same_plugin(info: Mapping[str, Any], spec: RunSpec, name: str, found: Fingerprint) -> bool:
    """Neither format recorded files, or what is in another library's object, so a plug-in with those has changed."""
    if files_read(found):
        return False
    if "code" not in info:
        return _source_digest(spec.user_code) == info["reward_hash"]
    return _format_2_digest(find_plugin(name, spec.user_code[name])) in info["code"].values()


def with_todays_names(stored: dict[str, Any], spec: RunSpec) -> dict[str, Any]:
    """The name of a lambda or a closure ends in its digest, which format 2 computed differently."""
    text = json.dumps(stored)
    for name in (name for name in spec.user_code if name.startswith("__main__:")):
        plugin = find_plugin(name, spec.user_code[name])
        text = text.replace(json.dumps(name_by_digest(plugin, _format_2_digest(plugin))), json.dumps(name))
    return json.loads(text)


class _Format2Reader(Reader):
    def bytecode(self, code: CodeType) -> object:
        return code.co_code, code.co_consts, code.co_names, code.co_varnames

    def array(self, array: Any) -> list[str]:
        flat = array.reshape(-1)
        return [repr(tuple(array.shape)), repr(flat.tolist())] if len(flat) < WHOLE_ARRAY else ["not compared"]


def _format_2_digest(plugin: Any) -> str:
    return text_digest(_Format2Reader().describe(plugin))


def _source_digest(plugins: Mapping[str, str]) -> str:
    """What format 1 recorded: a digest of the plug-ins' own text."""
    digest = hashlib.sha256()
    for name in sorted(plugins):
        found = find_plugin(name, plugins[name])
        for part in vars(found).values() if isinstance(found, type) else [found]:
            with suppress(OSError, TypeError):
                digest.update(inspect.getsource(part).encode())
    return digest.hexdigest()
