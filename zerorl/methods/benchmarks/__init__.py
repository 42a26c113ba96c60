"""The benchmarks of the agent papers as values of `agent.env`."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from zerorl.errors import ZerorlError
from zerorl.methods.benchmarks import spec as settings
from zerorl.plugins.methods import Method, vision_of

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class Benchmark(NamedTuple):
    section: str
    path: str
    required: str | None = None
    """The setting that has no default."""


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


class Benchmarks(Method):
    sections: ClassVar[dict[str, Any]] = {
        "miniwob": settings.MiniWobSpec,
        "agentbench": settings.AgentBenchSpec,
        "webshop": settings.WebShopSpec,
        "gaia": settings.GaiaSpec,
        "osworld": settings.OsWorldSpec,
        "gymnasium": settings.GymnasiumSpec,
    }
    builtins: ClassVar[dict[str, Any]] = {"environment": {name: found.path for name, found in BENCHMARKS.items()}}

    def is_used(self, spec: "RunSpec") -> bool:
        return hasattr(spec, "agent") and spec.agent.env in BENCHMARKS

    def idle_settings(self, spec: "RunSpec") -> dict[str, str]:
        return {found.section: f"agent.env is not {name}" for name, found in BENCHMARKS.items()}

    def check(self, spec: "RunSpec") -> None:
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

    def env_arguments(self, spec: "RunSpec") -> dict[str, Any]:
        from zerorl.plugins.loading import find_plugin

        arguments = getattr(spec, BENCHMARKS[spec.agent.env].section).model_dump(exclude_none=True)
        if spec.agent.env == "gaia":
            search = spec.gaia.search and find_plugin(spec.gaia.search, "search tool")
            arguments |= {"search": search, "sees_images": bool(vision_of(spec.pretrained()))}
        return arguments

    def user_code(self, spec: "RunSpec") -> dict[str, str]:
        return {spec.gaia.search: "search tool"} if spec.gaia.search else {}

    def conditions(self, spec: "RunSpec") -> dict[str, Any]:
        section = BENCHMARKS[spec.agent.env].section
        return {f"{section}.{key}": value for key, value in getattr(spec, section)}

    def wording(self, spec: "RunSpec") -> dict[str, str]:
        if spec.agent.env == "webshop":
            official = f"The shop has the products of WebShop's own files, and their {spec.webshop.goals} goals."
            return {"about the environment": official if spec.webshop.folder else GENERATED_SHOP}
        return {"about the environment": SANDBOXED_SYSTEM} if spec.agent.env == "agentbench-os" else {}


METHOD = Benchmarks()
