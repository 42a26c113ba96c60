"""Test-time search, and the learned verifier that guides it or serves as a reward."""

from zerorl.extend import Method, RunSpec
from zerorl.methods.search.spec import SearchSpec, VerifierReward, VerifierSpec


class Search(Method):
    sections = {"search": SearchSpec, "verifier": VerifierSpec, "reward": VerifierReward}
    provides = {
        "reward": {"verifier": ".stage:verifier_reward"},
        "traces": {"search": ".stage:searched_attempts"},
        "measure": {"search": ".analysis:SEARCH_ACCURACY"},
        "widget": {"searches": ".widget:searches"},
        "evaluation": ".stage:evaluate_search",
        "report": ".report",
        "phrases": lambda spec: {"extra work": "the searches and the verifier"},
    }
    switch = "search.strategies or reward.verifier"

    def is_used(self, spec: RunSpec) -> bool:
        sections = (getattr(spec, stage) for stage in spec.stage_steps if ":" not in stage)
        learns_from_it = any("search" in section.model_dump().values() for section in sections)
        return bool(spec.search.strategies) or "verifier" in spec.reward.weights or learns_from_it

    def check(self, spec: RunSpec) -> None:
        if teacher := spec.verifier.teacher:
            from zerorl.extend.running import build

            build.pretrained(spec).check_same_tokens(teacher, "verifier.teacher goes on from the model's own tokens")


METHOD = Search()
