"""`zerorl eval`: a run with no training, of any model or of any step of another run."""

import os
import re
from pathlib import Path
from typing import Any

from zerorl.errors import PluginError
from zerorl.experiment import build
from zerorl.experiment.default_folders import run_folder_for
from zerorl.experiment.experiment import Experiment
from zerorl.experiment.identity import Identity
from zerorl.experiment.results import Run
from zerorl.plugins.loading import find_plugin
from zerorl.problems.tables import SUFFIXES
from zerorl.seeds import derive
from zerorl.spec.idle import refuse_idle
from zerorl.spec.loading import FILTERS, Overrides, changed_spec, flatten, load_spec, stored_spec
from zerorl.spec.run import DEFAULTS, RunSpec
from zerorl.spec.saved_models import is_run, model_label, split_step
from zerorl.system.progress import say
from zerorl.system.trust import trust_folder

MAX_NEW_TOKENS = 512  # A model that no run made has no limit of its own, and gets room for a worked solution.
WITHOUT_TRAINING = {"stages": "none", "data.pass_rate": None, "lora.rank": 0, "log_to": None, "engine": "zerorl"}


def score_model(reference: str, overrides: Overrides, out: str | os.PathLike[str] | None, trust: bool) -> Run:
    if trust and is_run(reference):
        trust_folder(split_step(reference)[0])
    spec = scoring_spec(reference, overrides)
    if out is None:
        label = re.sub(r"[^\w.@-]+", "-", model_label(spec.model))
        out = run_folder_for(Identity(spec), f"eval-{label}", f"-{derive(spec.identity()) % 16**6:06x}")
    return Experiment(spec, out).finish()


def scoring_spec(reference: str, overrides: Overrides) -> RunSpec:
    changes = {"model": reference} | WITHOUT_TRAINING | flatten(overrides) | {"stages": "none"}
    if is_run(reference):
        run = split_step(reference)[0]
        spec = changed_spec(_with_files_found(_of_run(stored_spec(run)), run), changes)
        spec = spec if "data.source" in changes else _without_lost_source(spec)
    else:
        spec = changed_spec(_of_model(changes), changes)
    refuse_idle(flatten(overrides), [spec])
    spec.check_trusted()
    return spec


def _of_model(changes: dict[str, Any]) -> RunSpec:
    spec = changed_spec(DEFAULTS, changes)
    context = 2 * MAX_NEW_TOKENS if spec.is_served else build.pretrained(spec).prompt_room(0)
    return load_spec(DEFAULTS, {"max_new_tokens": min(MAX_NEW_TOKENS, context // 2), "eval.shots": 0})


def _of_run(spec: RunSpec) -> RunSpec:
    """The run's spec without the plug-ins that only train, and without those that this process cannot load."""
    custom = {name: weight for name, weight in spec.reward.custom.items() if _can_run(spec, name)}
    only_train = ("loss", "advantage", "samples_per_prompt", "sampler", "collect", "optimizer")
    changes = {f"grpo.{key}": value for key, value in DEFAULTS.grpo if key in only_train}
    changes |= {"generator": "local"} if ":" in spec.generator else {}
    changes |= {"callbacks": [], "eval.metrics": [name for name in spec.eval.metrics if _can_run(spec, name)]}
    nothing_left = not (spec.reward.weights.keys() - spec.reward.custom.keys() or any(custom.values()))
    if nothing_left and spec.untrusted_settings & spec.reward.custom.keys():
        spec.check_trusted()
    return changed_spec(spec, changes | {"reward.custom": custom} | ({"reward.correct": 1} if nothing_left else {}))


def _can_run(spec: RunSpec, name: str) -> bool:
    if not (role := spec.user_code.get(name)):
        return True
    if name in spec.untrusted_settings:
        say(f"Warning: this run comes from elsewhere, so its {role} {name} is computed only if you trust it.")
        return False
    try:
        find_plugin(name, role)
    except PluginError:
        say(f"Warning: the {role} {name} cannot be loaded here, so it is not computed.")
        return False
    return True


def _is_lost(source: str) -> bool:
    return Path(source).suffix.lower() in SUFFIXES and not Path(source).expanduser().exists()


def _with_files_found(spec: RunSpec, run: Path) -> RunSpec:
    """A run's relative paths began in the directory that it was started in, which is usually above its folder."""

    def found(source: str) -> str:
        places = (folder / source for folder in run.resolve().parents)
        return next((str(place) for place in places if place.exists()), source) if _is_lost(source) else source

    return changed_spec(spec, {"data.source": found(spec.data.source), "eval.sets": list(map(found, spec.eval.sets))})


def _without_lost_source(spec: RunSpec) -> RunSpec:
    """The training file is needed only for the held-out set and for worked examples."""
    if not _is_lost(spec.data.source) or "heldout" in spec.eval.sets or spec.prompt.shots:
        return spec
    if spec.eval.shots:
        say(f"Note: {spec.data.source} is not here to give worked examples, so there is no few-shot score.")
    return changed_spec(
        spec, {key: DEFAULTS.flat()[key] for key in (*FILTERS - {"data.columns"}, "data.source")} | {"eval.shots": 0}
    )
