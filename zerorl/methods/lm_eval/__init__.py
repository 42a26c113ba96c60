"""The evaluation set `lm-eval:gsm8k`, whose scores are those of lm-evaluation-harness (Gao et al., 2023)."""

from zerorl.extend import Method, RunSpec, ZerorlError

KIND = "lm-eval"


class LmEval(Method):
    provides = {
        "source": {KIND: ".gsm8k:load"},
        "grader": {KIND: ".gsm8k:grade"},
        "task": ".task:prepare",
        "metrics": ".gsm8k:scores",
        "report": ".report",
    }

    def is_used(self, spec: RunSpec) -> bool:
        return any(name.startswith(f"{KIND}:") for name in spec.eval.sets)

    def check(self, spec: RunSpec) -> None:
        if spec.eval.sets[0].startswith(f"{KIND}:") and (spec.reflection.probes or spec.uses("search")):
            raise ZerorlError(
                f"Probes and searches take the first set with the run's own prompt, and {spec.eval.sets[0]} has "
                "another. Put a set before it in eval.sets."
            )


METHOD = LmEval()
