"""The search: draft, debug and improve, with the plans and scores of earlier solutions as the only memory."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from random import Random
from typing import NamedTuple

from zerorl import Experiment
from zerorl.extend import Problem, RunSpec, derive
from zerorl.extend.problems import Problems
from zerorl.extend.running import Sampling, Task, Writer, build
from zerorl.extend.system import say
from zerorl.methods.aide.recipe import RecipeJob
from zerorl.methods.aide.table import TableJob
from zerorl.methods.aide.tree import CONFIRMED_AS, Node, best, numbered, read_tree, select, write_tree

Job = TableJob | RecipeJob
MOST_DRAWS = 4
REMEMBERED = 8
PLAN_CHARS = 300
INSTRUCTIONS = {
    "draft": "Write a simple solution that differs from any earlier one.",
    "debug": "This solution failed:\n```\n{code}\n```\nIts output:\n{output}\n\nMend the fault.",
    "improve": "This is the best solution so far:\n```\n{code}\n```\nMake one change that should improve its score.",
}


@dataclass(frozen=True, kw_only=True)
class AideTask(Task):
    job: Job


def prepare(spec: RunSpec) -> AideTask:
    """The one problem stands for the job. Its answer is a digest of the data, so a run cannot resume on other data."""
    job = TableJob(spec) if spec.aide.table else RecipeJob(spec)
    problems = Problems("aide", (Problem("aide", job.description, job.digest),))
    return AideTask(problems, {}, *build.pretrained(spec).prompt(spec.prompt), job=job)


class Slot(NamedTuple):
    """The place of one solution in one of the searches."""

    search: str
    number: int
    parent: Node | None
    known: list[Node]
    """The solutions of the earlier rounds, which are all that the writer is told of."""
    seed: int


Draw = Callable[[list[Slot]], list[str]]


def run_aide(experiment: Experiment) -> None:
    spec, settings, folder = experiment.spec, experiment.spec.aide, experiment.folder
    assert isinstance(experiment.task, AideTask)
    job, writer = experiment.task.job, Writer(spec, lambda: experiment.policy, folder.path)

    def write(slots: list[Slot]) -> list[str]:
        sampling = Sampling(spec.max_new_tokens, settings.temperature, [slot.seed for slot in slots])
        return writer([request(job, slot.known, slot.parent) for slot in slots], sampling)

    folder.rewind(len(read_tree(folder.path, "search")))
    grow(experiment, job, numbered("search", settings), settings.parallel, write)
    if settings.baseline:  # In a single round, every solution is a draft that knows of no other.
        draw = partial(_at_random, job) if isinstance(job, RecipeJob) else write
        grow(experiment, job, numbered("baseline", settings), settings.steps, draw)
    if isinstance(job, RecipeJob):
        winners = {}
        for name, arm in CONFIRMED_AS.items():
            for search, own_arm in zip(numbered(name, settings), numbered(arm, settings), strict=True):
                winners[own_arm] = best(read_tree(folder.path, search), settings)
        job.confirm(winners, folder.path)


def grow(experiment: Experiment, job: Job, searches: list[str], per_round: int, draw: Draw) -> None:
    """Take the searches through their rounds side by side, so that a local writer has large batches."""
    spec, settings, folder = experiment.spec, experiment.spec.aide, experiment.folder
    trees = {search: read_tree(folder.path, search) for search in searches}
    for done in range(0, settings.steps, per_round):
        end, slots = min(done + per_round, settings.steps), []
        for search, tree in trees.items():
            for number in range(done + 1, end + 1) if len(tree) < end else ():  # A resumed round is written whole.
                seed = derive(search, spec.seed, number)
                parent = select(tree[:done], settings, Random(seed)) if number > settings.drafts else None
                slots.append(Slot(search, number, parent, tree[:done], seed))
        for slot, node in zip(slots, propose(job, slots, draw), strict=True):
            if node.number <= len(tree := trees[slot.search]):
                continue
            no_code = replace(node, output="The reply has no finished block of code.")
            tree.append(node := job.run(node, folder.path) if node.code else no_code)
            if slot.search == "search":
                leader = best(tree, settings)
                scores = {"aide/score": node.score, "aide/best": leader and leader.score}
                folder.log({"step": node.number} | {key: score for key, score in scores.items() if score is not None})
            write_tree(folder.path, slot.search, tree)
            outcome = "buggy" if node.score is None else f"{node.score:.4g}"
            say(f"AIDE, {slot.search} {node.number}/{settings.steps}: {node.kind}, {outcome}")
        experiment.track()


def propose(job: Job, slots: list[Slot], draw: Draw) -> list[Node]:
    """A solution for each slot. One that cannot be run, or that its search has had, is drawn again for nothing."""
    nodes: dict[int, Node] = {}
    taken = {(slot.search, job.fingerprint(node.code)) for slot in slots for node in slot.known if node.code}
    waiting = list(range(len(slots)))
    for attempt in range(MOST_DRAWS):
        if not waiting:
            break
        again = []
        replies = draw([slots[place]._replace(seed=derive(slots[place].seed, attempt)) for place in waiting])
        for place, reply in zip(waiting, replies, strict=True):
            search, number, parent, *_ = slots[place]
            node = Node(number, parent.number if parent else None, _kind(parent), *split_reply(reply))
            fingerprint = job.fingerprint(node.code) if node.code else None
            if fingerprint is not None or place not in nodes:  # At worst, a repeat is better than what cannot run.
                nodes[place] = node
            if fingerprint is None or (search, fingerprint) in taken:
                again.append(place)
            taken.add((search, fingerprint))
        waiting = again
    return [nodes[place] for place in range(len(slots))]


def _at_random(job: RecipeJob, slots: list[Slot]) -> list[str]:
    return [job.random_reply(Random(slot.seed)) for slot in slots]


def request(job: Job, tree: list[Node], parent: Node | None) -> str:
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
