"""Interrupt a run, and look at its processes and weights."""

import sys
from pathlib import Path

import psutil
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

import zerorl
from zerorl.store.run_folder import RunFolder
from zerorl.train import grpo

SUMS = [{"question": f"What is {a} plus {b}?", "answer": a + b, "level": 3} for a in range(1, 6) for b in range(5, 9)]


def weights(folder):
    """With any adapter merged in."""
    if (Path(folder) / "adapter_config.json").exists():
        model = AutoPeftModelForCausalLM.from_pretrained(folder).merge_and_unload()
    else:
        model = AutoModelForCausalLM.from_pretrained(folder)
    return torch.nn.utils.parameters_to_vector(model.parameters())


def interrupt_at(monkeypatch, at):
    update = grpo.GrpoTrainer.update

    def interrupted(self, episodes, step, *spent):
        if step == at:
            monkeypatch.setattr(grpo.GrpoTrainer, "update", update)
            raise KeyboardInterrupt
        return update(self, episodes, step, *spent)

    monkeypatch.setattr(grpo.GrpoTrainer, "update", interrupted)


def run_until_interrupted(spec, out, at):
    """The interrupt comes as that step is about to be logged, whichever engine has taken it."""
    log = RunFolder.log

    def interrupted(self, *rows):
        if rows[0]["step"] == at:
            raise KeyboardInterrupt
        log(self, *rows)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "log", interrupted)
        zerorl.run(spec, out)


posix = pytest.mark.skipif(sys.platform == "win32", reason="the processes talk over a POSIX loopback interface")


def helpers():
    living = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in living if "zerorl.experiment.launcher" in child.cmdline()]
