"""The reward playground."""

from dataclasses import replace
from typing import Any

import ipywidgets as ui

from zerorl.experiment import build
from zerorl.experiment.preparation import written_episode
from zerorl.plugins.loading import record_code
from zerorl.records import Problem
from zerorl.report.cards import card
from zerorl.rewards.scoring import assign_rewards
from zerorl.spec.loading import load_spec
from zerorl.spec.run import DEFAULTS
from zerorl.widgets.view import View

PROBLEM = Problem("example", "A bag holds 3 red and 3 blue beads. What share of them is red?", r"\frac{1}{2}")
TRICKS = {
    "a boxed answer": r"3 of the 6 are red, so $\boxed{\frac{3}{6}}$.",
    "no box": "3 / 6 = 0.5. The answer is 50%.",
    "a correction": r"I get $\boxed{\frac13}$. Wait, there are 6 beads: $\boxed{\frac12}$.",
    "a hedge": r"It is $\boxed{\frac12}$ or $\boxed{\frac13}$.",
    "a denial": r"The share is not $\boxed{\frac12}$.",
    "running on": "So $\\boxed{3}$.\nQuestion: What is half of 1?\nAnswer: $\\boxed{1/2}$",
    "repetition": "The answer is 1/2. " * 4,
    "a bomb": r"$\boxed{9^{9^{9^{9}}}}$",
}


def playground(spec: Any = None, problem: Problem = PROBLEM, response: str = TRICKS["a boxed answer"]) -> View:
    """Type a response, and see the verdict and the reward that it would get in a run of `spec`."""
    return Playground(spec or DEFAULTS, problem, response)


class Playground(View):
    def __init__(self, spec: Any, problem: Problem, response: str) -> None:
        super().__init__(question=problem.question, answer=problem.answer, response=response, example=None)
        spec = load_spec(spec)
        spec.check_trusted()
        record_code(spec.user_code)  # This fails now if a plug-in cannot be loaded.
        self.spec, self.problem = spec, problem
        self.prompt, self.tokenizer = build.pretrained(spec).prompt(spec.prompt)

    def choose(self, **changes: Any) -> None:
        if trick := changes.get("example"):
            self.problem = PROBLEM
            changes |= {"question": PROBLEM.question, "answer": PROBLEM.answer, "response": TRICKS[trick]}
        super().choose(**{"example": None} | changes)

    def rows(self) -> list[list[Any]]:
        examples = [("your own", None), *((name, name) for name in TRICKS)]
        return [
            [
                self.control(ui.Dropdown, "example", "Try", "13rem", options=examples),
                self.control(ui.Text, "answer", "Gold answer", "16rem"),
            ],
            [self.control(ui.Text, "question", "Question", "98%")],
            [self.control(ui.Textarea, "response", "Response", "98%", rows=3)],
        ]

    def html(self) -> str:
        spec, typed = self.spec, self.chosen["response"]
        problem = replace(self.problem, question=self.chosen["question"], answer=self.chosen["answer"])
        episode = written_episode(typed, problem, self.prompt, self.tokenizer, spec.max_new_tokens)
        # The parts that are off are shown too, to see what switching one on would do.
        weights = dict.fromkeys(("correct", "format", "overlong", "repetition"), 0.0) | spec.reward.weights
        assign_rewards([episode], load_spec(spec, {f"reward.{part}": 1 for part in weights if ":" not in part}))
        parts = [(part, weight, episode.rewards.get(part), _meaning(part)) for part, weight in weights.items()]
        counted = [(weight, value) for _, weight, value, _ in parts if weight]
        episode.reward = None if any(v is None for _, v in counted) else sum(w * (v or 0.0) for w, v in counted)
        unseen = typed[len(episode.response) :].rstrip()
        stop = min((stop for stop in self.prompt.stop if stop in typed), key=typed.index, default="")
        cause = f"at the stop string {stop!r} (prompt.stop, or the prompt style's own)"
        cause = f"at the limit of {spec.max_new_tokens:,} tokens (max_new_tokens)" if episode.truncated else cause
        return card("playground", episode=episode, parts=parts, unseen=unseen, cause=cause)


def _meaning(part: str) -> str:
    field = type(DEFAULTS.reward).model_fields.get(part)
    said = (
        (field.description or "").removeprefix("Weight of ").replace(", or of ", ", or ").replace("`", "")
        if field
        else "your own reward."
    )
    return said[:1].upper() + said[1:]
