"""For each method in turn, use a copy of zerorl that lacks its folder. Forking saves importing torch each time."""

import json
import multiprocessing
import shutil
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent


def without(deleted):
    copy = Path(f"without-{deleted}").absolute()
    shutil.copytree(ROOT / "zerorl", copy / "zerorl")
    shutil.rmtree(copy / "zerorl/methods" / deleted)
    for folder in ("data", "notebooks"):
        (copy / folder).symlink_to(ROOT / folder)
    sys.path.insert(0, str(copy))
    import zerorl
    from zerorl.analysis.wording import phrases
    from zerorl.plugins import registry
    from zerorl.plugins.methods import installed_methods
    from zerorl.spec.loading import presets

    methods, loaded = installed_methods(), {}
    for kind in {kind for method in methods for kind in method.provides}:
        registry.provided(kind, methods)
        for name in registry.names(kind):
            registry.find(kind, name)
    for name in presets():
        with suppress(zerorl.ZerorlError):
            spec = zerorl.load_spec(name)
            loaded[name] = repr((spec.conditions, spec.active_settings, phrases(spec)))
    zerorl.run(zerorl.load_spec("quickstart", json.loads(sys.argv[1])), deleted)
    Path(f"{deleted}.json").write_text(json.dumps({"methods": [method.name for method in methods], "presets": loaded}))


for folder in sorted(ROOT.glob("zerorl/methods/*/__init__.py")):
    (process := multiprocessing.get_context("fork").Process(target=without, args=[folder.parent.name])).start()
    process.join()
    if process.exitcode:
        sys.exit(f"zerorl does not work without {folder.parent.name}")
