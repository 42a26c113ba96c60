"""Run a small study in this process, and read its tables."""

import csv
import json

from zerorl import grade
from zerorl.report.study_page import StudyPage
from zerorl.store.run_folder import RunFolder
from zerorl.study.ablate import ablate, prepare
from zerorl.study.plan import load_plan

from support.harness import TINY
from support.project import in_this_process

SMALL = TINY | {"max_new_tokens": 24, "grpo.steps": 2, "sft.steps": 2, "eval.samples": 3, "eval.shots": 0}


def run_study(name, out, overrides=()):
    plan = load_plan(name, list(overrides))
    return ablate(plan, prepare(plan, out), in_this_process).outcome


def study_file(folder, **study):
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml"


def table(path, name):
    with (path / "tables" / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def set_answers(study, arm, answers):
    """Make each seed's final greedy responses these, where the right answer is 1."""
    for seed in (0, 1):
        folder = RunFolder(study / "runs" / arm / f"seed{seed}")
        step = folder.metrics()[-1]["step"]
        episodes = folder.episodes(step, "heldout", "greedy")
        for episode, answer in zip(episodes, answers, strict=True):
            episode.verdict, episode.turns[0].stop = grade(answer.strip(), "1"), "end_token"
        folder.write_episodes(step, "heldout", "greedy", episodes)


def edit_study(study, **changes):
    """Change what the folder records of its plan."""
    (study / "study.json").write_text(json.dumps(json.loads((study / "study.json").read_text()) | changes))


def headline(outcome):
    return StudyPage(outcome).headline
