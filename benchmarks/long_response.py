"""The time and the memory of one response of 32,000 tokens: python benchmarks/long_response.py [TOKENS]"""

import resource
import sys
import time
from dataclasses import replace

import zerorl
from zerorl import steps
from zerorl.extend.running import Sampling, build
from zerorl.inference.local import LocalGenerator


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(tokens: int) -> None:
    settings = {"stages": "none", "device": "cpu", "max_new_tokens": tokens, "context": {"factor": 4, "method": "yarn"}}
    spec = zerorl.load_spec("quickstart", settings)
    generator, (prompt, tokenizer) = LocalGenerator(steps.load_policy(spec)), build.pretrained(spec).prompt(spec.prompt)
    asked, endless = prompt.encode(tokenizer, ["What is the longest story?"]), replace(prompt, stop=(), end_ids=())
    for length in (100, tokens):
        began = time.perf_counter()
        (turn,) = generator.generate(asked, Sampling(length, 1.0), endless)
        print(f"{len(turn.ids):,} tokens: {time.perf_counter() - began:.0f} s, {peak_megabytes():,.0f} MB at the peak")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 32_000)
