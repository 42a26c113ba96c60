"""Make a run's components from its spec. Each gets its own settings, and none of them sees the whole spec.

`preparation` does the same for the task. Importing this does not load torch.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zerorl.analysis.metrics import marker_metrics
from zerorl.inference.generator import Generator
from zerorl.inference.task import Task
from zerorl.model.pretrained import Pretrained
from zerorl.plugins import registry
from zerorl.plugins.loading import blaming
from zerorl.records import Episode
from zerorl.spec.run import DEFAULTS, RunSpec

if TYPE_CHECKING:
    from zerorl.model.hardware import Hardware
    from zerorl.model.policy import Policy
    from zerorl.model.weights import Workload
    from zerorl.train.grpo import Components
    from zerorl.train.trl_trainer import TrainerSettings


def pretrained(spec: RunSpec) -> Pretrained:
    """The model that the run starts from. Nothing is read, made or trained until it is asked for."""
    make = registry.replacement("model", methods := spec.methods)
    model = make(spec) if make else Pretrained(spec.model)
    wrappers = registry.provided("model wrapper", methods)
    wrappers += [registry.find("server", spec.generator)] if spec.is_served else []
    return reduce(lambda inner, wrap: wrap(inner, spec), wrappers, model)


def teacher(spec: RunSpec, model: str) -> RunSpec:
    """The spec under which another model only samples. `model` may be a server's address."""
    if (scheme := model.partition("://")[0]) != model and scheme in registry.names("teacher"):
        return registry.find("teacher", scheme)(spec, model)
    return spec.model_copy(update={"model": model, "stages": "none", "generator": "local", "lora": DEFAULTS.lora})


def workload(spec: RunSpec) -> "Workload":
    from zerorl.model.weights import Workload

    return Workload(pretrained(spec), spec.lora, spec.freeze_embeddings, spec.trains)


def hardware_for(spec: RunSpec) -> "Hardware":
    from zerorl.model.hardware import choose_hardware

    return choose_hardware(spec.device, spec.precision, pretrained(spec).config().hidden_size)


def load_policy(spec: RunSpec, hardware: "Hardware | None" = None) -> "Policy":
    """The untrained model of `spec`, ready to sample and to train. One that cannot fit is refused before it loads."""
    from zerorl.experiment.memory_plan import check_fit
    from zerorl.model.weights import load_weights

    check_fit(spec, hardware := hardware or hardware_for(spec))
    return load_weights(workload(spec), hardware, spec.seed)


def generator(spec: RunSpec, policy: Callable[[], "Policy"], folder: Path) -> Generator:
    """What samples the model outside GRPO's steps. `policy` is called only if that needs the weights."""
    model: Any = pretrained(spec)
    return model.generator(folder) if spec.is_served else registry.find("generator", "local")(policy())


def rollout_generator(spec: RunSpec, policy: "Policy") -> AbstractContextManager[Any]:
    """What samples GRPO's rollouts. One that holds a resource, such as a server, is a context manager."""
    make = registry.find("generator", spec.generator)
    with _blaming_user(spec.generator, f"The generator {spec.generator}(policy)"):
        made = make.from_spec(spec, policy) if hasattr(make, "from_spec") else make(policy)
    return made if isinstance(made, AbstractContextManager) else nullcontext(made)


def grpo_components(spec: RunSpec, policy: "Policy") -> "Components":
    from zerorl.train.grpo import Components
    from zerorl.train.learner import Learner
    from zerorl.train.losses import checked_loss
    from zerorl.train.optimizers import make_optimizer

    grpo, loss = spec.grpo, _component("loss", spec.grpo.loss, spec, policy)
    embeddings = [policy.model.get_input_embeddings().weight, policy.model.get_output_embeddings().weight]
    kind = Learner
    if spec.sharded and policy.processes.group:
        from zerorl.train.sharding import ShardedLearner

        kind = ShardedLearner
    optimizer = partial(make_optimizer, spec=grpo, embeddings=embeddings)
    learner = kind(policy, optimizer, grpo.max_grad_norm, spec.batch_tokens, spec.max_new_tokens)
    if hasattr(registry.find("advantage", grpo.advantage), "from_spec"):
        learner.companions["critic"] = _component("advantage", grpo.advantage, spec, policy)
    if hasattr(loss, "from_spec") and hasattr(loss, "state_dict"):
        learner.companions["loss"] = loss
    needs_copy = grpo.kl and not policy.adapter and spec.engine == "zerorl"
    start = spec.model_copy(update={"model": policy.source, "stages": "none"})
    usual_cap = getattr(registry.find("generator", spec.generator), "importance_cap", 0.0)
    return Components(
        settings=spec,
        settings_at=partial(at_step, spec),
        learner=learner,
        loss=checked_loss(loss, grpo.loss) if ":" in grpo.loss else loss,
        critic=learner.companions.get("critic"),
        importance_cap=usual_cap if grpo.importance_cap is None else grpo.importance_cap,
        reference=policy.frozen_copy() if needs_copy else None,
        load_reference=partial(load_policy, start, policy.hardware),
    )


def trainer_settings(spec: RunSpec) -> "TrainerSettings":
    from zerorl.train.trl_trainer import TrainerSettings

    return TrainerSettings(spec.seed, spec.batch_tokens, spec.max_new_tokens, spec.checkpoint_every)


def at_step(spec: RunSpec, step: int) -> RunSpec:
    """The settings of one GRPO step's rollout."""
    return reduce(lambda changed, method: method.at_step(changed, step), spec.methods, spec)


def behaviour_metrics(spec: RunSpec, task: Task, episodes: Sequence[Episode], prefix: str) -> dict[str, float]:
    """How the model went about it: by the metrics of the run's methods, and by its reflection markers."""
    measures = registry.provided("metrics", spec.methods)
    row = {f"{prefix}/{key}": value for measure in measures for key, value in measure(episodes).items()}
    return row | (marker_metrics(episodes, spec.reflection.markers, prefix) if task.counts_markers else {})


def _component(kind: str, name: str, spec: RunSpec, policy: "Policy") -> Any:
    """A class that needs settings or the model has the class method `from_spec(spec, policy)`."""
    found = registry.find_callable(kind, name)
    with _blaming_user(name, f"The {kind} {name}'s from_spec(spec, policy)"):
        return found.from_spec(spec, policy) if hasattr(found, "from_spec") else found


def _blaming_user(name: str, subject: str) -> AbstractContextManager[None]:
    return blaming(subject) if ":" in name else nullcontext()
