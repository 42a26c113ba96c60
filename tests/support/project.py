"""What a user does in a working directory of their own. The fixtures `here` and `settings` make one."""

from pathlib import Path

import zerorl
from zerorl.notebook import default_folder
from zerorl.spec.run import RunSpec


def problems(answer=5, count=30, name="Rosa"):
    story = "{0} has {1} cookies. She buys 7 more cookies. How many cookies does she have in total?"
    return [{"question": story.format(name, n), "answer": answer} for n in range(10, 10 + count)]


def nudge_one_weight(model):
    from safetensors.torch import load_file, save_file

    weights = load_file(file := Path(model, "model.safetensors"))
    weights["model.norm.weight"][7] += 1
    save_file(weights, file, {"format": "pt"})


def run(settings):
    spec = zerorl.load_spec("quickstart", settings)
    return zerorl.run(spec, default_folder("quickstart", spec))


def in_this_process(jobs):
    for job in jobs:
        try:
            zerorl.run(RunSpec.model_validate(job.spec), job.out)
            yield [(job, None)]
        except zerorl.ZerorlError as error:
            yield [(job, str(error))]
