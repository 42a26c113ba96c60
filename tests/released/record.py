"""Record what a release stores and offers, for `test_released.py`. Run it with that release on the path:

    git archive COMMIT | tar -x -C OLD
    PYTHONPATH=OLD:OLD/tests python tests/released/record.py tests/released/COMMIT

It writes `COMMIT.json`, the public surface, and `COMMIT.tar.xz`, which holds tiny models, run folders, a study and
`expected.json`: what the release itself read from each folder, and how each interrupted run would have ended.
"""

import inspect
import json
import os
import shutil
import sys
import tarfile
import tempfile
from importlib import import_module
from pathlib import Path

import nbformat
import typer

import zerorl
import zerorl.cli

MODULES = ("zerorl", "zerorl.widgets", "zerorl.steps", "zerorl.envs", "zerorl.notebook")
REWARD = "def short(response, problem):\n    return -len(response) / 100\n"
TINY = {"model": "guesser", "device": "cpu", "max_new_tokens": 4, "checkpoint_every": 2, "data.levels": 1}
TINY |= {"data.size": 60, "data.heldout": 8, "eval.every": 2, "eval.shots": 1, "freeze_embeddings": True}
TINY |= {"grpo.steps": 4, "grpo.learning_rate": 1e-3, "grpo.prompts_per_step": 4}
GAME = {"model": "walker", "device": "cpu", "stages": "grpo", "agent.env": "worlds:Corridor", "agent.max_turns": 3}
GAME |= {"agent.parallel": 2, "agent.method": "rlvmr", "max_new_tokens": 8, "prompt.template": "{question}"}
GAME |= {"eval.sets": "L0", "eval.limit": 4, "checkpoint_every": 2, "grpo.steps": 4, "grpo.prompts_per_step": 2}
SEARCH = {"search.strategies": "vote,beam", "search.budgets": [8], "search.step_ends": " ", "verifier.problems": 10}
SFT = {"stages": "sft+grpo", "max_new_tokens": 40, "sft.steps": 1, "sft.examples_per_step": 2, "lora.rank": 2}
FINISHED = {
    "grpo": ("quickstart", TINY | {"prompt.template": "Question: {question}\nAnswer:", "prompt.stop": ["!"]}),
    "dpo": ("quickstart", TINY | {"stages": "dpo", "dpo.steps": 2, "dpo.pairs_per_step": 4}),
    "search": ("quickstart", TINY | SEARCH | {"stages": "none"}),
}
INTERRUPTED = {
    "custom-reward": ("quickstart", TINY | {"reward.custom": "mine:short"}),
    "ppo": ("quickstart", TINY | {"grpo.advantage": "gae", "lora.rank": 2}),
    "sft-then-grpo": ("quickstart", TINY | SFT | {"reward.random": 1, "grpo.kl": 0.1}),
    "agent": ("household", GAME),
}
SINCE_FORMAT_2 = {
    "closure": ("quickstart", TINY | {"grpo.advantage": lambda group: [episode.reward - 0.2 for episode in group]}),
    "documented-loss": ("quickstart", TINY | {"grpo.loss": "theirs:loss", "keep_checkpoints": "all"}),
}
LOSS = '''SIGN = -1

def loss(inputs):
    """REINFORCE."""
    return SIGN * inputs.advantages * inputs.logp
'''
STUDY = {
    "set": TINY | {"grpo.steps": 2},
    "arms": {"none": {"stages": "none"}, "rl": {"reward.custom": "mine:short"}},
    "seeds": [0, 1],
}


def parameters(function):
    """Each parameter's name, kind and default. A default that is no plain value is only marked as present."""
    plain = (str, int, float, tuple, type(None))
    return [
        [
            p.name,
            p.kind.name,
            None if p.default is p.empty else repr(p.default) if isinstance(p.default, plain) else "?",
        ]
        for p in inspect.signature(function).parameters.values()
    ]


def surface():
    names = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            names[f"{module.__name__}:{name}"] = None if is_error else parameters(value)
            for member, inner in vars(value).items() if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    names[f"{module.__name__}:{name}.{member}"] = (
                        parameters(inner) if inspect.isfunction(inner) else None
                    )
    commands = typer.main.get_command(zerorl.cli.app).commands
    notebooks = {}
    for path in sorted(Path(zerorl.__file__).parent.parent.glob("notebooks/*.ipynb")):
        (cell,) = [cell for cell in nbformat.read(path, 4).cells if "parameters" in cell.metadata.get("tags", ())]
        notebooks[path.name] = [line.partition(" = ")[0] for line in cell.source.splitlines() if " = " in line]
    presets = sorted(Path(zerorl.__file__).parent.parent.glob("data/presets/*.yaml"))
    return {
        "names": names,
        "commands": {name: [p.opts for p in command.params] for name, command in commands.items()},
        "settings": type(zerorl.load_spec())().flat(),
        "presets": [path.stem for path in presets],
        "notebooks": notebooks,
    }


def contents(run):
    """All that the public interface reads from a run folder, but for its timings and an agent's turn objects."""
    metrics = run.metrics.loc[:, lambda table: ~table.columns.str.startswith("time/")]
    tables = {"metrics": metrics, "episodes": run.episodes.drop(columns="turns", errors="ignore")}
    read = {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}
    return read | {"status": run.status, "spec": run.spec.flat()}


def interrupt(spec, out):
    update = zerorl.steps.GrpoTrainer.update

    def interrupted(self, episodes, step):
        if step == 4:
            raise KeyboardInterrupt
        return update(self, episodes, step)

    zerorl.steps.GrpoTrainer.update = interrupted
    try:
        zerorl.run(spec, out)
    except KeyboardInterrupt:
        pass
    finally:
        zerorl.steps.GrpoTrainer.update = update


def store():
    from support import tiny, worlds

    tiny.save_guesser("guesser")
    tiny.save_walker("walker")
    shutil.copy(worlds.__file__, "worlds.py")
    Path("mine.py").write_text(REWARD)
    Path("theirs.py").write_text(LOSS)
    expected = {"runs": {}, "unbroken": {}, "folders": {}}
    for name, (preset, settings) in (FINISHED | INTERRUPTED | SINCE_FORMAT_2).items():
        spec = zerorl.load_spec(preset, settings)
        folder = import_module("zerorl.notebook").default_folder(preset, spec)
        if name not in FINISHED:
            expected["unbroken"][name] = contents(zerorl.run(spec, "unbroken"))
            shutil.rmtree("unbroken")
            interrupt(spec, folder)
        else:
            zerorl.run(spec, folder)
        expected["folders"][name] = str(folder)
        expected["runs"][name] = contents(zerorl.load_run(folder))
    zerorl.run(
        zerorl.load_spec("quickstart", TINY | {"grpo.steps": 1}), "runs/branch", start=expected["folders"]["grpo"]
    )
    study = zerorl.ablate(STUDY)
    expected["study"] = {
        "folder": str(study.path),
        "tables": {name: study.table(name).to_csv() for name in ("accuracy", "differences", "seeds")},
        "runs": {arm: {seed: contents(run) for seed, run in runs.items()} for arm, runs in study.runs.items()},
    }
    Path("expected.json").write_text(json.dumps(expected))


def portable(member):
    """Nothing reads the executed notebooks and the logs, and they hold the paths of the machine that wrote them."""
    if member.name.endswith((".ipynb", ".log", "__pycache__")):
        return None
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    os.environ["OMP_NUM_THREADS"] = "1"
    target.with_suffix(".json").write_text(json.dumps(surface(), indent=1) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store()
        with tarfile.open(target.with_suffix(".tar.xz"), "w:xz") as archive:
            archive.add(".", filter=portable)
