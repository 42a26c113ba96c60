"""Hold the set `lm-eval:gsm8k` to lm-evaluation-harness itself, which you install: pip install 'lm-eval[hf]==0.4.13'

    python benchmarks/lm_eval_agreement.py FOLDER --model HuggingFaceTB/SmolLM2-360M --problems 300

FOLDER holds gsm8k_train.jsonl and gsm8k_test.jsonl. All of the prompts are compared. Then each tool runs the model on
the same problems in float32, and their responses and verdicts are compared. With --problems 0 no model runs.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import lm_eval
import lm_eval.tasks
import yaml
from lm_eval.api.model import LM
from lm_eval.models.huggingface import HFLM

import zerorl
from zerorl.analysis.intervals import proportion
from zerorl.methods.lm_eval import gsm8k
from zerorl.records import Problem
from zerorl.spec.task import DataSpec

RECORDED = "gsm8k_gpt3_labelled.jsonl"
"""OpenAI's example solutions. If FOLDER has them, both tools also score those."""


class Scripted(LM):
    """A model that gives each problem the response that it is handed."""

    def __init__(self, responses: list[str]) -> None:
        super().__init__()
        self.responses = responses

    def generate_until(self, requests: list[Any]) -> list[str]:
        return [self.responses[request.doc_id] for request in requests]

    loglikelihood = loglikelihood_rolling = NotImplemented


class OnSomeProblems(HFLM):
    """The harness's own model, which answers only `chosen`. Its option `samples` would draw other examples for them."""

    chosen: Collection[int] = ()

    def generate_until(self, requests: list[Any]) -> list[str]:
        answers = iter(super().generate_until([request for request in requests if request.doc_id in self.chosen]))
        return [next(answers) if request.doc_id in self.chosen else "" for request in requests]


def harness(folder: Path, model: LM) -> list[dict[str, Any]]:
    """The harness's record of each problem under each score. Only the place of its task's data is changed."""
    tasks = Path(lm_eval.tasks.__file__).parent
    task = yaml.safe_load((tasks / "gsm8k" / "gsm8k.yaml").read_text(encoding="utf-8"))
    files = {split: str(folder / f"gsm8k_{split}.jsonl") for split in gsm8k.ROWS}
    task |= {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": files}}
    manager = lm_eval.tasks.TaskManager(include_defaults=False)
    found = lm_eval.simple_evaluate(model, tasks=[task], task_manager=manager, log_samples=True, bootstrap_iters=0)
    return found["samples"]["gsm8k"]


def agreement(samples: list[dict[str, Any]], problems: list[Problem], responses: dict[int, str]) -> None:
    for score in gsm8k.FILTERS:
        theirs = {s["doc_id"]: bool(s["exact_match"]) for s in samples if s["filter"] == score}
        ours = {i: gsm8k.grade(responses[i], problems[i], score).correct for i in theirs}
        share, low, high = proportion(list(map(float, ours.values())))
        print(
            f"  {score}: the same verdict on {sum(ours[i] == theirs[i] for i in theirs):,} of {len(theirs):,}. zerorl "
            f"{share:.1%} ({low:.1%} to {high:.1%}), the harness {sum(theirs.values()) / len(theirs):.1%}"
        )


def without_a_model(folder: Path, problems: list[Problem]) -> None:
    responses = [""] * len(problems)
    if (folder / RECORDED).exists():
        rows = map(json.loads, (folder / RECORDED).read_text(encoding="utf-8").splitlines())
        responses = [row["175b_verification"]["solution"].replace("\nA: ", "\n#### ") for row in rows]
    samples = harness(folder, Scripted(responses))
    requests = {s["doc_id"]: s["arguments"][0] for s in samples}
    same = sum(prompt == problems[i].source_columns["prompt"] for i, (prompt, _) in requests.items())
    print(f"The same prompt for {same:,} of {len(requests):,} problems.")
    print(f"The same stops: {all(tuple(settings['until']) == gsm8k.STOP for _, settings in requests.values())}")
    if any(responses):
        print("On recorded responses:")
        agreement(samples, problems, dict(enumerate(responses)))


def with_a_model(folder: Path, problems: list[Problem], model: str, count: int, batch_size: int) -> None:
    settings = {"eval.sets": gsm8k.NAME, "eval.limit": count, "eval.samples": 0, "data.folder": str(folder)}
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        episodes = zerorl.evaluate(model, settings | {"precision": "float32", "device": "cpu"}, out).episodes
    responses, middle = (
        dict(zip(episodes["problem"].astype(int), episodes["response"], strict=True)),
        time.perf_counter(),
    )
    theirs = OnSomeProblems(model, dtype="float32", device="cpu", batch_size=batch_size)
    theirs.chosen = set(responses)
    samples = [sample for sample in harness(folder, theirs) if sample["doc_id"] in responses]
    same = len({s["doc_id"] for s in samples if s["resps"][0][0] == responses[s["doc_id"]]})
    print(f"{model} gives both the same response to {same:,} of {len(responses):,} problems.")
    agreement(samples, problems, responses)
    print(f"Seconds: zerorl {middle - start:.0f}, the harness {time.perf_counter() - middle:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--problems", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=8, help="The harness's.")
    arguments = parser.parse_args()
    loaded = gsm8k.load("gsm8k", DataSpec(folder=str(arguments.folder)), "test")
    without_a_model(arguments.folder, loaded)
    if arguments.problems:
        with_a_model(arguments.folder, loaded, arguments.model, arguments.problems, arguments.batch_size)
