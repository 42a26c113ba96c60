"""Improve a zerorl recipe. A solution is a change to its spec, and is scored by a run on validation problems."""

import re
import shutil
from collections.abc import Hashable
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from io import StringIO
from pathlib import Path
from random import Random

import zerorl
from zerorl import steps
from zerorl.extend import DivergedError, RunSpec, ZerorlError, derive
from zerorl.extend.running import build, phrases
from zerorl.extend.system import write_lines
from zerorl.methods.aide.tree import Node


class RecipeJob:
    reply_format = "Give a plan of one sentence, and then lines of the form key: value in one ```yaml block."

    def __init__(self, spec: RunSpec) -> None:
        self.settings, self.space = spec.aide, spec.aide.space
        self.base = zerorl.load_spec(spec.aide.recipe, spec.aide.fixed)
        if self.base.seed in spec.aide.confirm_seeds or {"seed", "eval"} & {key.split(".")[0] for key in self.space}:
            raise ZerorlError("aide.space cannot hold seed or eval's keys, nor aide.confirm_seeds the recipe's seed.")
        for key, value in ((key, value) for key, values in self.space.items() for value in values):
            zerorl.load_spec(self.base, {key: value})
        with closing(steps.prepare_task(self.base, None)) as task:
            problems = list(next(iter(task.sets.values()), ()))
        if len(problems) < 2 or any(problem.grader or not problem.answer for problem in problems):
            raise ZerorlError(
                "AIDE can improve only a recipe whose first evaluation set is problems with gold answers."
            )
        Random(spec.data.seed).shuffle(problems)
        self.halves, self.digest = {"validation": problems[::2], "test": problems[1::2]}, f"{derive(problems):x}"
        current, algorithm = self.base.flat(), phrases(self.base)["algorithm"]
        choices = "".join(f"\n- {key} is {current[key]}, and may be {' or '.join(v)}" for key, v in self.space.items())
        budget = self.base.budget
        length = "on a fixed budget" if budget.tokens or budget.seconds else f"for {self.base.last_step} steps"
        self.description = (
            f"A small language model is trained by {algorithm} {length}. Choose settings that give the highest "
            f"accuracy afterwards. Only these keys and values are allowed:{choices}"
        )

    def summary(self, node: Node) -> str:
        """A change is as short as its plan, and says more."""
        return ", ".join(f"{key}: {value}" for key, value in self.changes(node.code).items()) + "."

    def fingerprint(self, code: str) -> Hashable | None:
        """Equal for changes that give the same recipe, and None for one that leaves the space."""
        with suppress(ZerorlError):
            return derive(zerorl.load_spec(self.base, self.changes(code)).identity())
        return None

    def random_reply(self, rng: Random) -> str:
        lines = "".join(f"{key}: {rng.choice(values)}\n" for key, values in self.space.items())
        return f"Each value is drawn at random.\n```yaml\n{lines}```"

    def changes(self, code: str) -> dict[str, str]:
        """Only the user's own spellings of keys and values reach a spec, so a reply can name no code and no file."""
        found = {}
        for line in filter(None, (re.sub("#.*", "", line).strip(" -") for line in code.splitlines())):
            name, _, value = (part.strip(" '\",") for part in line.partition(":"))
            keys = [key for key in self.space if f".{key}".endswith(f".{name}")]
            if not value and any(key.startswith(f"{name}.") for key in self.space):  # the heading of a section
                continue
            if len(keys) != 1:
                raise ZerorlError(f"'{name[:80]}' is not one of the keys {', '.join(self.space)}.")
            if not (same := [own for own in self.space[keys[0]] if _value(own) == _value(value)]):
                raise ZerorlError(f"{keys[0]} must be {' or '.join(self.space[keys[0]])}, not '{value[:80]}'.")
            found[keys[0]] = same[0]
        return found

    def run(self, node: Node, run: Path) -> Node:
        try:
            spec = zerorl.load_spec(self.base, self.changes(node.code) | self._scored_on("validation", run))
        except ZerorlError as error:
            return replace(node, output=str(error))
        trial = run / "trials" / f"{derive(spec.identity()):016x}"  # A change that was tried before is not run again.
        build.pretrained(spec).folder(needs_weights=True)  # A download or a pretraining should show its progress.
        try:
            with redirect_stderr(StringIO()), redirect_stdout(StringIO()):
                result = zerorl.run(spec, trial)
        except DivergedError as error:
            return replace(node, output=str(error).splitlines()[0])
        shutil.rmtree(trial / "model", ignore_errors=True)
        (trial / "checkpoint.pt").unlink(missing_ok=True)
        output = repr(result).partition("): ")[2]
        return replace(node, output=output, score=float(result.metrics["eval/validation/greedy"].iloc[-1]))

    def confirm(self, winners: dict[str, Node | None], run: Path) -> None:
        """A study of the recipe as it was and of the winners, with new seeds and on the test problems."""
        arms = {name: self.changes(node.code) for name, node in winners.items() if node}
        study = {"question": "Do the recipes that won on validation problems hold up?", "base": self.settings.recipe}
        study |= {"set": self.settings.fixed | self._scored_on("test", run), "arms": {"unchanged": {}, **arms}}
        pairs = [["aide", "random"]] if set(arms) == {"aide", "random"} else []
        study |= {"seeds": self.settings.confirm_seeds, "compare": pairs}
        study |= {"in_distribution": ["test" if self.base.eval.sets[0] == "heldout" else "heldout"]}
        if arms:
            zerorl.ablate(study, run / "confirmation")

    def _scored_on(self, half: str, run: Path) -> dict[str, object]:
        write_lines(file := run.resolve() / "tree" / f"{half}.jsonl", (p.as_row() for p in self.halves[half]))
        return {"eval.sets": [str(file)], "eval.every": 10**6, "eval.samples": 0, "eval.shots": 0, "eval.limit": None}


def _value(text: str) -> object:
    with suppress(ValueError):
        return float(text)
    return text.casefold()
