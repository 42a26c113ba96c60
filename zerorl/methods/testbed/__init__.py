"""The testbed: a small base model whose pretraining is known, because it is a setting. It is `model=zerorl:testbed`."""

from zerorl.extend import Method, RunSpec
from zerorl.methods.testbed.spec import TESTBED, PretrainSpec


def phrases(spec: RunSpec) -> dict[str, str]:
    is_cached = (spec.pretrain.folder / "testbed").exists()
    return {} if is_cached else {"extra work": "the pretraining of bases that are not cached yet"}


def caveat(outcome: object) -> str:
    return "The testbed is a small model on made-up problems. What holds for it need not hold for a 7B model."


class Testbed(Method):
    sections = {"pretrain": PretrainSpec}
    provides = {
        "family": {name: f".chains:{name}" for name in ("misses", "starts", "gaps")}
        | {"targets": ".countdown:targets"},
        "corpus": {"chains": ".corpus", "countdown": ".countdown"},
        "function": {"pretrain": ".cache:pretrain"},
        "model": ".cache:TestbedModel",
        "report": __name__,
        "phrases": phrases,
    }
    switch = f"model={TESTBED}"

    def is_used(self, spec: RunSpec) -> bool:
        return spec.model == TESTBED


METHOD = Testbed()
