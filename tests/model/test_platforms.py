"""Drivers, Colab, macOS and Windows, each as its own sources describe it."""

import os
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest
import torch
from packaging.requirements import Requirement
from transformers import AutoModelForCausalLM, TrainingArguments

import zerorl
from zerorl import ZerorlError
from zerorl.model import devices
from zerorl.model.hardware import Hardware
from zerorl.model.machines import StandIn, named_gpu
from zerorl.spec.loading import presets
from zerorl.system.files import link
from zerorl.train import trl_trainer

from support import tiny
from support.harness import ROOT, cli
from support.policies import WIDE, policy_of

UV = "-m uv pip install --reinstall-package torch --torch-backend auto torch"


@pytest.fixture
def driver(monkeypatch, tmp_path):
    def install(cuda):
        (program := tmp_path / "nvidia-smi").write_text(
            f"#!/bin/sh\necho '| Driver Version: 550  CUDA Version: {cuda} |'"
        )
        program.chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return install


@pytest.mark.parametrize(
    ("built_for", "supported", "variables", "said"),
    [
        ("13.0", "12.4", {}, f"built for CUDA 13.0, and the driver supports only 12.4(?s:.*){UV}"),
        (None, "13.0", {}, f"built for the CPU only(?s:.*){UV}"),
        ("13.0", None, {}, "No NVIDIA driver"),
        ("12.8", None, {"COLAB_RELEASE_TAG": "x"}, "Change runtime type"),
        ("13.0", "13.0", {"CUDA_VISIBLE_DEVICES": ""}, "hides every GPU"),
    ],
)
def test_a_missing_gpu_is_explained(driver, monkeypatch, built_for, supported, variables, said):
    monkeypatch.setattr(torch.version, "cuda", built_for)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if supported:
        driver(supported)
    with pytest.raises(ZerorlError, match=said):
        devices.find_device("gpu")


def test_no_preset_or_study_for_a_gpu_starts_on_the_cpu(guesser, driver, tmp_path, monkeypatch, capsys):
    for name in presets():
        if "Qwen/" in (ROOT / f"data/presets/{name}.yaml").read_text().partition("\nmodel:")[2].partition("\n")[0]:
            assert "\ndevice: gpu\n" in (ROOT / f"data/presets/{name}.yaml").read_text(), name
    monkeypatch.chdir(tmp_path)
    small = {"model": guesser, "data.source": "stories", "data.size": 40, "data.heldout": 8, "eval.sets": "heldout"}
    with pytest.raises(ZerorlError, match="torch sees no GPU"):
        zerorl.run(zerorl.load_spec("qwen-t4", small), "run")
    with pytest.raises(ZerorlError, match="torch sees no GPU"):
        zerorl.ablate("aha-moment-t4", "study", small)
    zerorl.ablate("aha-moment-t4", "study", small, dry_run=True)
    assert not (tmp_path / "study/runs").exists()

    driver("12.4")
    devices._warn_of_unseen_gpu.cache_clear()
    assert devices.find_device("auto").type == "cpu"
    assert "this runs on the CPU" in capsys.readouterr().err


def test_no_requirement_would_replace_one_of_colabs_packages():
    lines = (ROOT / "constraints-oldest.txt").read_text().lower().splitlines()
    colab = dict(line.split("==") for line in lines if "==" in line)
    required = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    shared = [each for each in required if each.name in colab]
    assert {"pandas", "ipykernel", "ipywidgets"} <= {each.name for each in shared}
    assert [each.name for each in shared if colab[each.name] not in each.specifier] == []


@pytest.mark.slow
def test_a_run_starts_where_ipython_is_configured_for_colabs_kernel(spec_file, tmp_path):
    (profile := tmp_path / "ipython/profile_default").mkdir(parents=True)
    lines = [
        "c.IPKernelApp.kernel_class = 'google.colab._kernel.Kernel'",
        "c.InteractiveShellApp.extensions = ['google.colab']",
    ]
    (profile / "ipython_config.py").write_text("\n".join(lines))
    env = os.environ | {"IPYTHONDIR": str(profile.parent)}
    done = cli("run", spec_file, "--set", "grpo.steps=1", "--out", tmp_path / "run", env=env)
    assert done.returncode == 0, done.stderr


def test_trls_trainers_keep_to_the_device_and_do_without_triton_where_it_cannot_run(tmp_path, monkeypatch):
    from accelerate import PartialState
    from trl.kernels import chunked_logprob
    from trl.trainer import utils

    config, second, chosen = TrainingArguments(tmp_path, use_cpu=True), torch.device("cuda:1"), []
    monkeypatch.setitem(PartialState._shared_state, "device", config.device)
    monkeypatch.setattr(chunked_logprob, "_TRITON_AVAILABLE", True)
    monkeypatch.setattr(utils, "is_triton_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    trl_trainer._keep_to(SimpleNamespace(device=second, kind="cuda", has_triton_kernels=False), config)
    assert (config.device, PartialState().device, chosen) == (second, second, [1])
    assert not chunked_logprob._use_triton(second) and not utils.is_triton_available()


def test_attention_biases_as_large_as_qwens_keep_the_fast_path(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder := tiny.save_model(tmp_path, "qwen2", **WIDE))
    for layer in model.model.layers:  # The slowest rotations carry the large values, as they do in Qwen2.5.
        layer.self_attn.k_proj.bias.data.view(-1, 2, 32)[..., -4:] = 400
        layer.self_attn.q_proj.bias.data.view(-1, 2, 32)[..., -4:] = 80
    model.save_pretrained(folder)
    with (policy := policy_of(folder)).decoding():
        assert (policy.can_pack, policy.fused_agrees) == (True, True)


def test_a_macs_graphs_are_freed_at_each_step(guesser, monkeypatch):
    policy, freed = policy_of(guesser), []
    monkeypatch.setattr(Hardware, "kind", "mps")
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: freed.append(1))
    with policy.decoding():
        assert freed


@pytest.mark.slow
def test_one_process_does_not_import_the_launcher_that_warns_on_a_mac():
    code = "import sys, zerorl.steps, zerorl.experiment.grpo_stage; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "torch.distributed.elastic.multiprocessing.redirects" not in modules


def test_windows_needs_no_symbolic_link(tmp_path, monkeypatch):
    (target := tmp_path / "weights").write_text("1")
    monkeypatch.setattr("zerorl.system.files.sys", SimpleNamespace(platform="win32"))
    link(path := tmp_path / "link", target)
    assert (path.read_text(), path.is_symlink()) == ("1", False)
    assert [file.name for file in (ROOT / "zerorl").rglob("*.py") if "symlink_to" in file.read_text()] == ["files.py"]


@pytest.mark.parametrize(
    ("gpu", "layers", "asked", "tokens"),
    [("h100", 24, None, 20_480), ("h100", 2, None, 32_768), ("h100", 96, None, 16_384), ("24gb", 24, None, 4096),
     ("t4", 2, None, 4096), ("h100", 2, 500, 500)],
)  # fmt: skip
def test_a_small_models_passes_grow_while_a_gpu_holds_their_activations(gpu, layers, asked, tokens):
    machine = named_gpu(gpu, "auto")
    hardware = StandIn(torch.device("cpu"), machine.dtype, machine, meter=None, is_frugal=False)
    config = SimpleNamespace(hidden_size=896, intermediate_size=4864, num_hidden_layers=layers)
    assert hardware.training_tokens(config, asked, 1024) == tokens
