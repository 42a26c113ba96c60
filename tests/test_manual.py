"""Every example in the manual, page by page and in order, with tiny models and a few steps in place of real ones."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import zerorl
from zerorl import ZerorlError, cli
from zerorl.spec import loading
from zerorl.spec.run import DEFAULTS, RunSpec
from zerorl.study import plan

from support import project, tiny
from support.harness import ROOT, needs_methods, write_lines
from support.servers import Scripted

pytestmark = [pytest.mark.slow, needs_methods]
EXAMPLES = {
    page.name: examples
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (examples := re.findall(r"(?ms)^```(sh|python|yaml|json|toml)\n(.*?)^```$", page.read_text(encoding="utf-8")))
}
# fmt: off
AT_MOST = {
    "max_new_tokens": 96, "data.size": 40, "data.heldout": 10, "eval.limit": 2, "eval.samples": 1, "eval.shots": 1,
    "grpo.steps": 1, "grpo.prompts_per_step": 4, "grpo.samples_per_prompt": 2, "grpo.minibatches": 2, "sft.steps": 2,
    "sft.examples_per_step": 4, "agent.parallel": 1, "agent.demonstrations": 2, "synapse.memory": 2,
    "cradle.practice": 2, "verifier.problems": 10, "pretrain.steps": 3, "pretrain.width": 32, "pretrain.layers": 1,
    "nlrl.steps": 1, "nlrl.games": 2, "nlrl.rollouts": 1, "nlrl.candidates": 2, "nlrl.assessment_tokens": 8,
    "aide.steps": 2, "processes": 2, "endpoint.retries": 0,
}
# fmt: on
STOPS = {
    "agentbench.folder=~/AgentBench": "AgentBench",
    "THUDM/AgentInstruct": "has no games|from the hub",
    "lm-eval:gsm8k": "needs GSM8K's 7,473 train rows",
    "vllm.url=": "vLLM",
    "agent.scaffolded=teacher": "SFT has nothing to learn from",
}
"""Examples that need another's files, a server or a model that can win. Each must get as far as this message."""
OTHER_PROGRAMS = ("transformers serve", "VLLM_SERVER_DEV_MODE=1 vllm serve")
"""A scripted server takes their place."""
PRESETS = {"aide.md": "aide-recipe", "long-contexts.md": "quickstart"}
"""The preset that a page's YAML is laid over."""


class MyEnv:
    def reset(self, seed):
        return "Say anything.", {}

    def step(self, action):
        return "Done.", 1, True, False, {}


@pytest.fixture(scope="module")
def models(guesser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    chat = shutil.copytree(guesser, folder / "chat")
    (chat / "chat_template.jinja").write_text("Question: {{ messages[-1].content.split('\n')[0] }}\nAnswer:")
    long = tiny.save_model(folder / "long", "llama", max_position_embeddings=2**15)
    return {"": long, "HuggingFaceTB/SmolLM2-": guesser, "1.7B": chat, "VLM": tiny.save_seer(folder / "seer", guesser)}


@pytest.fixture
def shrunk(here, models, monkeypatch):
    """Every spec gets a tiny model and small numbers, every study one seed, and every run this process."""
    server, build_spec, study_file = (
        Scripted(lambda body: " The answer is 5.", []),
        loading.build_spec,
        plan.read_study_file,
    )

    def small(key, value, flat):
        if isinstance(value, str) and re.match("HuggingFaceTB/|Qwen/|sentence-transformers/", value):
            kind = "" if "passkey" in flat["data.source"] else [part for part in models if part in value][-1]
            return str(models[kind if key != "model" or kind != "1.7B" else ""])
        if key.endswith(("url", "teacher")) and value and ":8000" in value:
            return server.url
        if key == "grpo.steps" and flat["keep_checkpoints"]:
            return min(int(value), 20)
        if key == "max_new_tokens" and flat["agent.env"]:
            return 96  # The tiny tokenizer needs more tokens for an expert's reply.
        if key in ("sft.steps", "agent.demonstrations") and flat["agent.env"] == "scienceworld":
            return value  # Its expert wins few games in so few turns.
        if key == "device":
            return "cpu"
        if key == "miniwob.tasks":
            return ["click-button", "enter-text"]
        if key == "sft.samples":
            return 16  # A guess must sometimes be right.
        if key == "context.length_limits":
            return {step: min(int(limit), AT_MOST["max_new_tokens"]) for step, limit in value.items()}
        if key == "eval.sets":
            return [re.sub(r"passkey:.*", "passkey:200", name) for name in value]
        return min(int(10**9 if value is None else value), AT_MOST[key]) if key in AT_MOST else value

    def build_small(flat):
        flat, defaults = build_spec(flat).flat(), DEFAULTS.flat()
        spec = build_spec(flat)
        in_use = {key.partition(".")[0] for key in flat if flat[key] != defaults[key]}
        in_use |= {"model", "max_new_tokens", "data", "eval", "grpo", *spec.stage_steps, flat["agent.scaffold"]}
        in_use |= {section for name in ("testbed", "search") if spec.uses(name) for section in ("pretrain", "verifier")}
        in_use -= {"data"} if spec.agent.env else set()
        shrinks = {key for key in flat if key.partition(".")[0] in in_use}
        shrinks -= set() if spec.uses("testbed") else {key for key in flat if key.startswith("pretrain.")}
        shrinks -= set() if spec.uses("search") else {"verifier.problems"}
        return build_spec(flat | {key: small(key, flat[key], flat) for key in shrinks})

    def one_seed(path, values):
        return study_file(path, values | {"seeds": [0]})

    def execute(settings, folder, *_):
        zerorl.run(RunSpec.model_validate(settings), folder.path)

    server.models = [str(models["HuggingFaceTB/SmolLM2-"])]
    monkeypatch.setattr(loading, "build_spec", build_small)
    monkeypatch.setattr(plan, "read_study_file", one_seed)
    monkeypatch.setattr("zerorl.experiment.batch.execute", execute)
    monkeypatch.setattr("zerorl.study.executors.locally", lambda *_: nullcontext(project.in_this_process))
    monkeypatch.setenv("ZERORL_DATA", str(here))
    monkeypatch.setenv("HOME", str(here))
    yield
    server.close()


def write_the_readers_files(page):
    import pandas as pd
    from PIL import Image

    for name in ("math_train", "math500", "gsm8k_train", "gsm8k_test", "aime24", "amc23", "mawps"):
        rows = [row | {"level": 3, "solution": "It is 5."} for row in project.problems(name=name)]
        write_lines(Path(f"{name}.jsonl"), rows)
    sums = pd.DataFrame(project.problems(name="gsm8k_train"))
    sums.to_excel("worksheet.xlsx")
    sums.assign(response=["It is 5.", "It is 6."] * 15).to_json("rollouts.jsonl", orient="records", lines=True)
    sums.assign(text="It is 5.").rename(columns={"answer": "gt"}).to_csv("dump.csv")
    pd.DataFrame({"step": range(9), "reward": range(9)}).to_csv("metrics.csv")
    Path("trl-output").mkdir()
    pd.DataFrame({"step": 1, "prompt": sums.question, "completion": "It is 5."}).to_parquet("trl-output/1.parquet")
    pd.DataFrame({"rooms": range(60), "price": range(100, 700, 10)}).to_csv("houses.csv", index=False)
    Path("figures").mkdir()
    Image.new("RGB", (32, 32)).save("figures/17.png")
    sums.assign(image="figures/17.png").to_parquet("mine.parquet")
    Path("my.yaml").write_text("seed: 1\ndata.levels: 1-2")
    Path("mine.yaml").write_text("arms: {sft: {stages: sft}, rl: {}}")
    if page in ("notebooks.md", "runs.md"):
        zerorl.run("quickstart", "runs/quickstart")


def run_command(line, spec_file):
    words = shlex.split(line.replace("SPEC", "quickstart").replace("URL", "http://127.0.0.1:8000/v1"), comments=True)
    words = ["HuggingFaceTB/SmolLM2-135M" if word == "MODEL" else word for word in words]
    if words[0] == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert re.fullmatch(r"zerorl\[(.*)\]", words[2])[1] in extras
    elif words[0] == "make":
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    elif words[0] == "papermill":
        shutil.copy(spec_file, "quickstart")  # A file comes before the preset of its name.
        subprocess.run([sys.executable, "-m", "papermill", ROOT / words[1], *words[2:]], check=True)
    elif not line.startswith(OTHER_PROGRAMS):
        arguments = words[words.index("zerorl") + 1 : words.index(">") if ">" in words else None]
        if stop := next((message for part, message in STOPS.items() if part in line), None):
            with pytest.raises(ZerorlError, match=stop):
                CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
        else:
            result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples_run(page, spec_file, shrunk):
    write_the_readers_files(page)
    names = {"__name__": "__main__", "zerorl": zerorl, "MyEnv": MyEnv}
    for language, text in EXAMPLES[page]:
        if language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_command(line, spec_file)
        elif language == "python":
            exec(text, names)
        elif language == "json":
            Path("row.jsonl").write_text(text)
            assert len(zerorl.load_problems("row.jsonl", images=True)) == 1
        elif language == "toml":
            assert "zerorl.methods" in tomllib.loads(text)["project"]["entry-points"]
        elif "arms" in (settings := yaml.safe_load(text)):
            assert not zerorl.ablate(settings)._page.outcome.missing
        else:
            Path("example.yaml").write_text(text)
            spec = zerorl.load_spec(PRESETS[page], loading.read_yaml(Path("example.yaml")))
            assert zerorl.run(spec, "from-yaml").status == "finished"
