"""The benchmarks of the agent papers as values of `agent.env`."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from zerorl.extend import Method, RunSpec, ZerorlError, registry
from zerorl.methods.benchmarks import spec as settings


class Benchmark(NamedTuple):
    section: str
    path: str
    required: str | None = None
    """The setting that has no default."""

    def from_spec(self, spec: RunSpec) -> Callable[[], Any]:
        """What makes the game, with its section's settings as its arguments."""
        arguments = getattr(spec, self.section).model_dump(exclude_none=True)
        if self.section == "gaia":
            from zerorl.extend.running import build

            search = spec.gaia.search and registry.find("search tool", spec.gaia.search)
            arguments |= {"search": search, "sees_images": bool(build.pretrained(spec).vision())}
        return partial(resolve_name(self.path), **arguments)


ENVS = f"{__name__}.envs"
BENCHMARKS = {
    "miniwob": Benchmark("miniwob", f"{ENVS}.miniwob.game:MiniWoB"),
    "agentbench-db": Benchmark("agentbench", f"{ENVS}.agentbench.database:Database", "folder"),
    "agentbench-os": Benchmark("agentbench", f"{ENVS}.agentbench.operating_system:OperatingSystem", "folder"),
    "webshop": Benchmark("webshop", f"{ENVS}.webshop.game:WebShop"),
    "gaia": Benchmark("gaia", f"{ENVS}.gaia:Gaia", "folder"),
    "osworld": Benchmark("osworld", f"{ENVS}.osworld:OsWorld", "folder"),
    "gymnasium": Benchmark("gymnasium", "zerorl.envs.gymnasium:registered_game", "id"),
}
GENERATED_SHOP = "The shop's catalogue is generated, so these are not scores on WebShop."
SANDBOXED_SYSTEM = (
    "The tasks ran in a sandbox with one user and no network, and not in AgentBench's Docker image. "
    "Those that cannot be set up there count as lost."
)


def phrases(spec: RunSpec) -> dict[str, str]:
    if spec.agent.env == "webshop":
        official = f"The shop has the products of WebShop's own files, and their {spec.webshop.goals} goals."
        return {"about the environment": official if spec.webshop.folder else GENERATED_SHOP}
    return {"about the environment": SANDBOXED_SYSTEM} if spec.agent.env == "agentbench-os" else {}


class Benchmarks(Method):
    sections = {
        "miniwob": settings.MiniWobSpec,
        "agentbench": settings.AgentBenchSpec,
        "webshop": settings.WebShopSpec,
        "gaia": settings.GaiaSpec,
        "osworld": settings.OsWorldSpec,
        "gymnasium": settings.GymnasiumSpec,
    }
    provides = {"environment": BENCHMARKS, "phrases": phrases}
    requires = ("agents",)
    switch = "that benchmark as agent.env"
    conditions = tuple(sections)

    def is_used(self, spec: RunSpec) -> bool:
        return spec.agent.env in BENCHMARKS

    def check(self, spec: RunSpec) -> None:
        if not self.is_used(spec):
            return
        section, _, required = BENCHMARKS[spec.agent.env]
        if required and not getattr(getattr(spec, section), required):
            meaning = self.sections[section].model_fields[required].description
            raise ZerorlError(f"{spec.agent.env} needs the setting {section}.{required}: {meaning}")
        if idle := [name for name, kind in self.sections.items() if name != section and getattr(spec, name) != kind()]:
            raise ZerorlError(f"The {idle[0]} settings do nothing while agent.env is {spec.agent.env}.")
        if spec.webshop.goals != "human" and not spec.webshop.folder:
            raise ZerorlError("webshop.goals chooses among the goals of WebShop's own files. Set webshop.folder.")


METHOD = Benchmarks()
