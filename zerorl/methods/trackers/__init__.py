"""`log_to`: mirror a run's metrics to TensorBoard or Weights & Biases. The run folder stays the record."""

from importlib.util import find_spec

from zerorl.extend import Method, RunSpec, ZerorlError


class Trackers(Method):
    provides = {"tracker": dict.fromkeys(("tensorboard", "wandb"), ".mirrors:tracking")}

    def check(self, spec: RunSpec) -> None:
        if spec.log_to in self.provides["tracker"] and not find_spec(str(spec.log_to)):
            raise ZerorlError(f"log_to={spec.log_to} needs that package: pip install {spec.log_to}")


METHOD = Trackers()
