"""Sampling from a tiny Qwen3.5 and a tiny mixture of experts: python benchmarks/other_models.py [CHECKOUT]

With the folder of another release's checkout, that is timed too. 32 prompts get 8 responses each, of up to 128 tokens.
One token in 40 ends a response, so their lengths are mixed. The figure is tokens for each second of one core.
The prompts are generated stories, or those of `SOURCE`, as in `SOURCE=math500`.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

HYBRID = {"model_type": "qwen3_5_text", "layer_types": [*["linear_attention"] * 3, "full_attention"], "head_dim": 32}
HYBRID |= {
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
SOURCE = os.environ.get("SOURCE", "stories")


def rate(model: str) -> float:
    """It uses only names that every release has."""
    import zerorl
    from zerorl.steps import load_policy, prepare_task, rollout

    spec = zerorl.load_spec("quickstart", {"model": model, "device": "cpu", "precision": "float32"})
    task = prepare_task(spec, lambda: None)
    policy, problems = load_policy(spec), list(zerorl.load_problems(SOURCE))[:32]
    prompt = replace(task.prompt, stop=(), end_ids=tuple(range(0, policy.vocab_size, 40)))
    rollout(policy, prompt, problems[:2], samples=2, max_new_tokens=4, temperature=1.0, seed=0)
    start = time.process_time()
    episodes = rollout(policy, prompt, problems, samples=8, max_new_tokens=128, temperature=1.0, seed=0)
    return sum(episode.tokens for episode in episodes) / (time.process_time() - start)


def main(checkouts: list[str]) -> None:
    from shapes import SMALL, save_random_model

    with tempfile.TemporaryDirectory() as scratch:
        for shape in (HYBRID, EXPERTS):
            model = save_random_model(Path(scratch, shape["model_type"]), SMALL | shape)
            for checkout in (Path(__file__).parent.parent, *checkouts):
                env = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(checkout)}
                command = [sys.executable, __file__, "--time", model]
                done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
                print(f"{shape['model_type']}, {checkout}: {float(done.stdout):,.0f} tokens a second", flush=True)


if __name__ == "__main__":
    print(rate(sys.argv[2])) if sys.argv[1:2] == ["--time"] else main(sys.argv[1:])
