"""From a preset or a YAML file, and overrides, to a checked `RunSpec`."""

import copy
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from zerorl import migrations
from zerorl.errors import ZerorlError, nearest
from zerorl.plugins.loading import name_of
from zerorl.records import Numeral
from zerorl.spec.budget import OPEN_ENDED
from zerorl.spec.from_trl import is_grpo_config, settings_of
from zerorl.spec.idle import refuse_idle
from zerorl.spec.recipes import RECIPES
from zerorl.spec.run import DEFAULTS, FIELDS, Origin, RunSpec
from zerorl.spec.saved_models import find_model, is_run, saved_prompt, split_step
from zerorl.spec.section import STRING_LIST
from zerorl.spec.tables import is_table, save_table
from zerorl.system.files import shipped
from zerorl.system.text import read_text

KEYS = tuple(FIELDS)
SECTIONS = tuple(dict.fromkeys(key.partition(".")[0] for key in KEYS if "." in key))
# Text for these keys is never read as YAML, since it may begin with a bracket.
FREE_TEXT = tuple(key for key in KEYS if key.endswith(("model", "source", "folder", "template", "system", "teacher")))
STRINGS = tuple(key for key, info in FIELDS.items() if STRING_LIST in info.metadata)
FILTERS = frozenset(
    f"data.{key}"
    for key in (
        "columns",
        "levels",
        "subjects",
        "answer_types",
        "drop_diagrams",
        "drop_duplicates",
        "drop_overlap",
        "drop_templates",
        "pass_rate",
    )
)
MAX_SPEC_BYTES = 2**20
MAX_VALUES = 100_000
Overrides = Mapping[str, Any] | Iterable[str] | None


class TextLoader(yaml.BaseLoader):
    """Leaves every value but null as text for the spec to convert. YAML's own guesses make 025 into 21."""

    def construct_document(self, node: Any) -> Any:
        """Aliases of aliases let a few lines stand for billions of values."""
        waiting, count = [node], 0
        while waiting:
            if (count := count + 1) > MAX_VALUES:
                raise yaml.MarkedYAMLError(problem=f"with its aliases it has over {MAX_VALUES:,} values")
            if isinstance(inner := waiting.pop(), tuple):
                waiting += inner
            elif isinstance(inner.value, list):
                waiting += inner.value
        return super().construct_document(node)

    def construct_scalar(self, node: Any) -> Any:
        if node.style is not None:
            return node.value
        if re.fullmatch(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false", node.value, re.ASCII):
            return Numeral(node.value)  # A setting that takes any JSON value tells it from the same text in quotes.
        return None if node.value in ("", "~", "null", "None") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def presets(kind: str = "presets") -> list[str]:
    return sorted(path.stem for path in shipped("data", kind).glob("*.yaml"))


def load_spec(name_or_path: str | os.PathLike[str] | RunSpec = "quickstart", overrides: Overrides = None) -> RunSpec:
    """The spec of a preset, a YAML file or TRL's `GRPOConfig`. That names no model or problems, so give those too.

    `overrides` maps dotted keys to values, as in `{"grpo.steps": 5}`, or is a list of `KEY=VALUE` texts.
    """
    changes = flatten(overrides)
    if isinstance(name_or_path, RunSpec):
        spec = changed_spec(name_or_path, changes)
    elif isinstance(name_or_path, str | os.PathLike):
        spec = _from_file(find_yaml(name_or_path, "presets"), changes)
    elif is_grpo_config(name_or_path):
        spec = changed_spec(changed_spec(DEFAULTS, settings_of(name_or_path)), changes)
    else:
        raise ZerorlError(f"A spec is a preset's name, a YAML file or a GRPOConfig, not {name_or_path!r}.")
    refuse_idle(changes, [spec])
    return spec


def base_spec(name_or_path: str | os.PathLike[str]) -> RunSpec:
    """A preset or a file that changes will be laid over, so that a setting which is idle here may yet be used."""
    path = find_yaml(name_or_path, "presets")
    if path.name == "spec.yaml" and is_run(str(path.parent)):
        return stored_spec(path.parent)
    return _changed(_apply({}, written := flatten(read_yaml(path), f"{path}: ")), _file_origin(path, written), {})


def changed_spec(spec: RunSpec, changes: Mapping[str, Any]) -> RunSpec:
    """`changes` are by dotted key, and may be idle. What they name is the user's own word, wherever `spec` is from."""
    return _changed(spec.flat(), spec._origin, dict(changes))


def _changed(settings: dict[str, Any], origin: Origin, changes: dict[str, Any]) -> RunSpec:
    """A preset's filters were chosen for its source, and do not follow onto another."""
    filters, source = origin.preset_filters - changes.keys(), settings.get("data.source", "")
    if str(changes.get("data.source", source)).partition(":")[0].lower() != source.partition(":")[0].lower():
        settings, filters = {key: value for key, value in settings.items() if key not in filters}, frozenset()
    spec = build_spec(_apply(settings, changes))
    spec._origin = Origin(origin.folder, origin.active - _strings(changes), filters)
    return spec


def _file_origin(path: Path, written: Mapping[str, Any]) -> Origin:
    is_preset = path.resolve().parent == shipped("data", "presets").resolve()
    return Origin(preset_filters=FILTERS.intersection(written if is_preset else ()))


def _from_file(path: Path, changes: dict[str, Any]) -> RunSpec:
    if path.name == "spec.yaml" and is_run(str(path.parent)):
        return changed_spec(stored_spec(path.parent), changes)
    written = flatten(read_yaml(path), f"{path}: ")
    spec = _changed(settings := _apply({}, written), _file_origin(path, written), changes)
    as_written = [spec]
    with suppress(ZerorlError):  # The file may need its overrides in order to be a spec.
        as_written += [build_spec(settings)] if changes else []
    refuse_idle(written, as_written, f"{path}: ")
    return spec


def stored_spec(run: Path) -> RunSpec:
    """The spec in a run's folder, taken as it stands. The settings of methods that are not installed are left out."""
    flat: dict[str, Any] = {}
    for name, value in read_yaml(run / "spec.yaml").items():
        flat |= {f"{name}.{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
    spec = build_spec({key: value for key, value in migrations.settings(flat).items() if key in KEYS})
    spec._origin = Origin(run.absolute(), _strings(spec.model_dump()))
    return spec


def _strings(value: Any) -> frozenset[str]:
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    return frozenset().union(*map(_strings, value)) if isinstance(value, list | tuple) else frozenset([str(value)])


def _apply(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Lay `changes` over `settings`. A recipe, a budget or a saved model brings settings, and keys beside it win."""
    implied = dict(RECIPES.get(str(changes.get("recipe")), {}))
    if implied:  # What an earlier recipe set must not outlast it.
        earlier = RECIPES.get(str(settings.get("recipe")), {})
        settings = {key: value for key, value in settings.items() if key not in earlier or value != earlier[key]}
    if any(changes.get(key) and not settings.get(key) for key in ("budget.tokens", "budget.seconds")):
        implied["grpo.steps"] = OPEN_ENDED
    if isinstance(model := changes.get("model"), str) and model != settings.get("model"):
        prompt, run = saved_prompt(model), split_step(model)[0]
        if not is_run(model) and run.name == "model" and is_run(str(run.parent)):
            prompt = stored_spec(run.parent).prompt.model_dump()
        elif is_run(model):
            parent = stored_spec(run)
            prompt, changes = parent.prompt.model_dump(), changes | {"model": find_model(model, parent)}
        implied |= {f"prompt.{key}": value for key, value in prompt.items()}
    return settings | implied | changes


def find_yaml(name_or_path: str | os.PathLike[str], kind: str) -> Path:
    """The user's file, or the shipped one of that name."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    known = {file.stem: file for file in sorted(shipped("data", kind).glob("*.yaml"))}
    if str(name_or_path).lower() in known:
        return known[str(name_or_path).lower()]
    raise ZerorlError(f"'{name_or_path}' is neither a file nor one of the {kind}. {nearest(path.stem, known)}")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = copy.deepcopy(_parse(read_text(path, MAX_SPEC_BYTES)))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise ZerorlError(f"{path}{where}: not valid YAML: {cause}.") from error
    except RecursionError:
        raise ZerorlError(
            f"{path}: the YAML is nested too deeply. Write settings as lines such as 'seed: 1'."
        ) from None
    if not isinstance(values, dict):
        raise ZerorlError(f"{path} holds no settings. Write them as lines such as 'seed: 1'.")
    return values


@lru_cache(maxsize=64)
def _parse(text: str) -> Any:
    """A run's spec is read again for each view of its folder."""
    return yaml.load(text, TextLoader)


def flatten(settings: Overrides, where: str = "") -> dict[str, Any]:
    """Nested, dotted or `KEY=VALUE` settings by dotted key. Unknown keys are refused."""
    flat: dict[str, Any] = {}
    for key, value in pairs(settings):
        if key in SECTIONS and (value is None or isinstance(value, Mapping)):
            flat |= flatten({f"{key}.{name}": inner for name, inner in (value or {}).items()}, where)
        elif key in KEYS:
            flat[key] = read_value(key, value)
        elif key in SECTIONS:
            example = next(known for known in KEYS if known.startswith(f"{key}."))
            raise ZerorlError(f"{where}'{key}' is a group of settings. Name one of them, such as '{example}'.")
        else:
            raise ZerorlError(f"{where}Unknown setting '{key}'. {suggest(str(key))}")
    return flat


def pairs(settings: Overrides) -> list[tuple[str, Any]]:
    if isinstance(settings, str) or not isinstance(settings, Iterable | None):
        settings = [str(settings)]
    return list(settings.items()) if isinstance(settings, Mapping) else list(map(assignment, settings or ()))


def suggest(key: str, also: Iterable[str] = ()) -> str:
    """The nearest key, judged on whole keys and on their last parts, so that 'stpes' finds 'grpo.steps'."""
    key = key.lower()
    if key in ("beta", "grpo.beta"):
        return "For TRL's beta, set 'grpo.kl'."
    key = key.removesuffix("lr") + "learning_rate" if key.rpartition(".")[2] == "lr" else key

    def likeness(known: str) -> float:
        last = SequenceMatcher(None, key.rpartition(".")[2], known.rpartition(".")[2]).ratio()
        whole = SequenceMatcher(None, key, known).ratio()
        return (2 * last + whole) / 3 if "." in key else max(last, whole)

    known = sorted([*KEYS, *also], key=lambda name: not name.startswith("grpo."))  # A tie goes to the default stage.
    return f"The nearest is '{max(known, key=likeness)}'."


def build_spec(flat: Mapping[str, Any]) -> RunSpec:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return RunSpec.model_validate(nested)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"][: 2 if error["loc"][0] in SECTIONS else 1]))
        given = f"{key} cannot be {flat[key]!r:.80}" if key in flat else f"The {key} settings do not fit"
        raise ZerorlError(f"{given}: {reworded(error['msg'])}.") from None


def reworded(message: str) -> str:
    """Pydantic's message, as the end of a sentence about a YAML value."""
    cause = message.removeprefix("Value error, ").replace("Input should", "it should").partition(", unable")[0]
    return cause.replace("tuple", "list").replace("Tuple", "the list")


def dump_spec(spec: RunSpec) -> str:
    return dump_yaml(spec.model_dump(mode="json"))


def dump_yaml(values: Mapping[str, Any]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.ScalarNode:
        # Quoted, so that a line break is visible and the word None stays a word.
        return dumper.represent_scalar(
            "tag:yaml.org,2002:str", value, '"' if "\n" in value or value == "None" else None
        )

    Dumper.add_representer(str, text)
    return yaml.dump(values, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120)


def assignment(text: object) -> tuple[str, Any]:
    key, equals, value = str(text).partition("=")
    if not equals:
        raise ZerorlError(f"'{text}' is not a setting. Write KEY=VALUE, as in grpo.steps=20.")
    if key.startswith(("prompt.", *STRINGS)) and not value.startswith('["'):
        value = re.sub(r"\\n(?![a-z])", "\n", value)  # a shell passes \n as two characters; LaTeX's \neq stays
    return key.strip(), None if value in ("", "null", "None") else value


def read_value(key: str, value: Any) -> Any:
    """Lists and tables written as YAML text, paths, functions and DataFrames, in the form that the spec takes."""
    if isinstance(value, bool):
        return str(value).lower()  # as text, so that it does not pass for the number 1
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if key in ("data.source", "eval.sets") and is_table(value):
        return save_table(value)
    if callable(value):
        return name_of(value)
    if isinstance(value, Mapping):
        return {name_of(name) if callable(name) else name: inner for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else read_value(key, item) for item in value]
    is_free_text = key in FREE_TEXT or (key in STRINGS and not str(value).startswith(('["', "['", "[]")))
    if isinstance(value, str) and value.startswith(("[", "{")) and not is_free_text:
        try:
            return yaml.load(value, TextLoader)
        except (yaml.YAMLError, RecursionError) as error:
            cause = getattr(error, "problem", None) or "it is nested too deeply"
            raise ZerorlError(
                f"{key} cannot be {value!r:.80}: write a list as [a, b] and a table as {{a: b}} ({cause})."
            ) from None
    return value
