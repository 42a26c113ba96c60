"""RL on a vision-language model, with a counting task and a game that are given as images."""

from zerorl.extend import Method, RunSpec, ZerorlError


def _reads_images(spec: RunSpec) -> bool:
    from zerorl.extend.running import build

    return bool(build.pretrained(spec).vision())


class VisionMethod(Method):
    provides = {
        "vision": {"idefics3": ".processor:Vision"},
        "source": {"images": ".counting:generate"},
        "environment": {"numberline": ".numberline:NumberLine"},
    }

    def check(self, spec: RunSpec) -> None:
        usual = {"engine": "zerorl", "generator": "local", "sharded": False}
        other = [key for key, value in usual.items() if getattr(spec, key) != value]
        if other and _reads_images(spec):
            raise ZerorlError(
                f"{other[0]}={str(getattr(spec, other[0])).lower()} cannot run a vision-language model. "
                f"Set {other[0]}={str(usual[other[0]]).lower()}."
            )


METHOD = VisionMethod()
