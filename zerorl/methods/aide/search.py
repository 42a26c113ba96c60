"""The search: draft, debug and improve, with the plans and scores of earlier solutions as the only memory."""

import re
from dataclasses import asdict, dataclass, replace
from random import Random

from zerorl import Experiment
from zerorl.extend import Problem, RunSpec, derive
from zerorl.extend.problems import Problems
from zerorl.extend.running import Sampling, Task, Writer, build
from zerorl.extend.system import say, write_lines
from zerorl.methods.aide.recipe import RecipeJob
from zerorl.methods.aide.table import TableJob
from zerorl.methods.aide.tree import Node, best, read_tree, select

REMEMBERED = 8
PLAN_CHARS = 300
INSTRUCTIONS = {
    "draft": "Write a simple solution that differs from any earlier one.",
    "debug": "This solution failed:\n```\n{code}\n```\nIts output:\n{output}\n\nMend the fault.",
    "improve": "This is the best solution so far:\n```\n{code}\n```\nMake one change that should improve its score.",
}


@dataclass(frozen=True, kw_only=True)
class AideTask(Task):
    job: TableJob | RecipeJob


def prepare(spec: RunSpec) -> AideTask:
    """The one problem stands for the job. Its answer is a digest of the data, so a run cannot resume on other data."""
    job = TableJob(spec) if spec.aide.table else RecipeJob(spec)
    problems = Problems("aide", (Problem("aide", job.description, job.digest),))
    return AideTask(problems, {}, *build.pretrained(spec).prompt(spec.prompt), job=job)


def run_aide(experiment: Experiment) -> None:
    spec, settings, folder = experiment.spec, experiment.spec.aide, experiment.folder
    assert isinstance(experiment.task, AideTask)
    job, writer = experiment.task.job, Writer(spec, lambda: experiment.policy, folder.path)

    def write(requests: list[str], seeds: list[int]) -> list[str]:
        return writer(requests, Sampling(spec.max_new_tokens, settings.temperature, seeds))

    def add(tree: list[Node], name: str, parent: Node | None, reply: str) -> None:
        node = Node(len(tree) + 1, parent.number if parent else None, _kind(parent), *split_reply(reply))
        no_code = replace(node, output="The reply has no finished block of code.")
        tree.append(node := job.run(node, folder.path) if node.code else no_code)
        if name == "search":
            leader = best(tree, settings)
            scores = {"aide/score": node.score, "aide/best": leader and leader.score}
            folder.log({"step": node.number} | {key: score for key, score in scores.items() if score is not None})
        write_lines(folder.path / "tree" / f"{name}.jsonl", map(asdict, tree))
        outcome = "buggy" if node.score is None else f"{node.score:.4g}"
        say(f"AIDE, {name} {node.number}/{settings.steps}: {node.kind}, {outcome}")

    tree = read_tree(folder.path, "search")
    folder.rewind(len(tree))
    while len(tree) < settings.steps:
        known = tree[: len(tree) - len(tree) % settings.parallel]  # A resumed round begins from the same tree.
        numbers = range(len(tree), min(len(known) + settings.parallel, settings.steps))
        seeds = [derive("aide", spec.seed, number) for number in numbers]
        parents = [
            select(known, settings, Random(s)) if n >= settings.drafts else None
            for n, s in zip(numbers, seeds, strict=True)
        ]
        for parent, reply in zip(parents, write([request(job, known, p) for p in parents], seeds), strict=True):
            add(tree, "search", parent, reply)
        experiment.track()

    others = read_tree(folder.path, "baseline")
    seeds = [derive("baseline", spec.seed, number) for number in range(len(others), settings.steps * settings.baseline)]
    if isinstance(job, RecipeJob):
        replies = [job.random_reply(Random(seed)) for seed in seeds]
    else:
        replies = write([request(job, [], None)] * len(seeds), seeds)
    for reply in replies:
        add(others, "baseline", None, reply)
    if isinstance(job, RecipeJob):
        job.confirm({"aide": best(tree, settings), "random": best(others, settings)}, folder.path)


def request(job: TableJob | RecipeJob, tree: list[Node], parent: Node | None) -> str:
    working = [node for node in tree if node.score is not None][-REMEMBERED:]
    memory = "".join(f"- {job.summary(node)[:PLAN_CHARS]} Score: {node.score:.4g}\n" for node in working)
    remembered = f"Earlier solutions:\n{memory}\n" if memory and _kind(parent) != "debug" else ""
    instruction = INSTRUCTIONS[_kind(parent)].format_map(asdict(parent) if parent else {})
    return f"{job.description}\n\n{remembered}{instruction} {job.reply_format}"


def split_reply(reply: str) -> tuple[str, str]:
    """The plan and the code. The plan is the prose before the first block or, if there is none, after the last."""
    pieces = re.split(r"(?s)```[^\n`]*\n(.*?)```", reply)
    plan = (pieces[0].strip() or pieces[-1]).partition("```")[0]
    return " ".join(plan.split()), "\n".join(pieces[1::2]).strip()


def _kind(parent: Node | None) -> str:
    return "draft" if parent is None else "debug" if parent.score is None else "improve"
