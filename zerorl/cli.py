"""The `zerorl` command."""

import atexit
import gc
import io
import json
import os
import shlex
import shutil
import sys
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import zerorl
from zerorl.errors import ZerorlError
from zerorl.plugins import registry
from zerorl.spec.loading import flatten, load_spec, presets
from zerorl.spec.run import FIELDS
from zerorl.system.caches import cache_listing, clear_caches
from zerorl.system.files import shipped
from zerorl.system.progress import say
from zerorl.system.torchrun import torchrun_place
from zerorl.system.trust import trust_folder

app = typer.Typer(
    help="Reinforcement learning on a base language model with rule-based rewards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Runs at once, each with its own GPU or cores.")]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let a folder from elsewhere run its code, load its pickles and use your key.")
]


def _settings_help(prefix: str = "") -> str:
    fields = [(key, info) for key, info in FIELDS.items() if key.startswith(prefix)]
    return "Settings:\n\n" + "\n\n".join(f"{key}: {info.description}" for key, info in fields)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"zerorl {zerorl.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Copy out the notebooks, presets, studies and sample files. Nothing is overwritten."""
    for pattern in ("notebooks/*.ipynb", "data/*/*.*"):
        for source in sorted(shipped().glob(pattern)):
            target = folder / source.relative_to(shipped())
            if os.path.lexists(target):
                print(f"kept    {target}")
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
                print(f"created {target}")


@app.command(epilog=_settings_help())
def run(
    name: Annotated[
        str | None, typer.Argument(metavar="[SPEC]", help=f"A YAML file or a preset: {', '.join(presets())}.")
    ] = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. Default: under runs/.")] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="RUN[@STEP]", help="Begin with this run's weights and prompt.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the run, rehearse it without weights, and print its peak memory.")
    ] = False,
    gpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="Rehearse for t4, l4, a100, h100 or a size, such as 12gb.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Train through the notebook and write a report. The same command resumes a broken run."""
    from zerorl.experiment.default_folders import default_folder
    from zerorl.experiment.identity import Identity, check_folder
    from zerorl.experiment.results import load_run, start_of_branch
    from zerorl.plugins.loading import export_plugins
    from zerorl.store.run_folder import RunFolder

    overrides = flatten(settings)
    if gpu is not None and not (dry_run and name):
        raise ZerorlError("--gpu goes with a SPEC and --dry-run. To choose the GPU of a run, set device=cuda:N.")
    if place := torchrun_place():
        from zerorl.experiment.launcher import dismiss, serve

        if place.rank:
            return serve(place.store(), place.rank, place.local_rank)
        atexit.register(dismiss, place.store())
        overrides |= {"processes": place.size}
    if start and ("model" in overrides or not name):
        raise ZerorlError(
            "--from goes with a SPEC and takes the place of model, as in: zerorl run quickstart --from RUN"
        )
    overrides |= {"model": start_of_branch(start)} if start else {}
    name = name or _preset_for_this_machine()
    spec = load_spec(name, overrides)
    spec.check_trusted(trust)
    if dry_run:
        return _rehearse(spec, gpu)
    folder = RunFolder(out or default_folder(name, spec))
    if trust:
        trust_folder(folder.path)
    check_folder(folder, Identity(spec))
    if folder.complete(spec.last_step):
        say(f"The run in {folder.path} is already finished.")
    else:
        from zerorl.experiment.batch import counting_interrupts, execute

        if folder.exists():
            with folder.locked():  # A second writer is refused now, and not after a kernel has started.
                pass
        plugins = export_plugins(spec.user_code)
        say(f"Running {name} in {folder.path}.")
        with counting_interrupts() as interrupts:
            execute(spec.model_dump(mode="json"), folder, plugins, interrupts)
    print(f"{load_run(folder.path)!r}\nReport: {folder.report}")


def _rehearse(spec: Any, gpu: str | None) -> None:
    from zerorl.experiment.preparation import checked_task

    print(plan := zerorl.rehearse(spec, gpu), flush=True)
    with closing(checked_task(load_spec(spec, {"device": "cpu"}))) as task:
        say(repr(task.train))
    if not plan.fits:
        raise typer.Exit(1)


@app.command("eval", epilog=_settings_help("eval."))
def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's id or folder, a run, RUN@STEP or a study.")],
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the result goes. Default: under runs/.")
    ] = None,
    workers: Workers = None,
    trust: Trust = False,
) -> None:
    """Score a model or a study's arms, and write a report. A run is scored with its own prompt and sets."""
    result = zerorl.evaluate(model, settings, out, trust=trust, workers=workers or 1)
    print(f"{result!r}\nReport: {result.path / 'report.html'}")


@app.command(epilog=_settings_help("pretrain."))
def pretrain(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the model goes.")], settings: Settings = None
) -> None:
    """Make a small base model from a corpus whose make-up you set. The same command resumes a broken one."""
    model = zerorl.pretrain(settings, out)
    print(f"Model: {model}\nTrain it with: zerorl run testbed --set model={shlex.quote(str(model))}")


def _preset_for_this_machine() -> str:
    import torch

    name, found = "quickstart", "No CUDA GPU"
    if torch.cuda.is_available():
        memory = torch.cuda.get_device_properties(0).total_memory / 2**30
        name, found = "qwen2.5-0.5b" if memory > 20 else "qwen-t4", f"A CUDA GPU of {memory:.0f} GB"
    say(f"{found} was found, so the preset is {name}.")
    return name


@app.command()
def ablate(
    name: Annotated[
        str,
        typer.Argument(
            metavar="STUDY", help=f"A YAML file, a study's folder or a name: {', '.join(presets('studies'))}."
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the study, of every arm, or arms.NAME.KEY."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The study folder. Default: under runs/.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and list the runs, forecast their power and time, and start none.")
    ] = False,
    workers: Workers = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster instead.")] = None,
    trust: Trust = False,
) -> None:
    """Run every arm of a study with every seed, and write one report. The same command resumes a broken study."""
    from zerorl.study import ablate as study
    from zerorl.study.executors import locally, shares_of
    from zerorl.study.forecast import forecast
    from zerorl.study.stored_plans import opened_plan

    if workers and scheduler:
        raise ZerorlError("Give --workers or --scheduler, not both: a cluster has its own workers.")
    with opened_plan(name, settings, trust) as plan:
        shares = shares_of(plan.runs, workers or 1)
        if dry_run:
            out = study.prepare(plan, out, trust)
            print(study.listing(plan, out), *forecast(plan, out, len(shares)), sep="\n")
            return
        on_cluster = scheduler and nullcontext(partial(registry.find("executor", "dask"), address=scheduler))
        with on_cluster or locally(plan.runs, shares) as executor:
            page = study.ablate(plan, out := study.prepare(plan, out, trust), executor)
    print(f"{page.headline}\nReport: {out / 'report.html'}")
    if missing := page.outcome.missing:
        raise ZerorlError(f"{len(missing)} of {len(plan.runs)} runs failed. The same command tries them again.")
    if failed := page.outcome.info["errors"]:
        raise ZerorlError(f"{len(failed)} of the runs at equal cost failed. The same command tries them again.")


@app.command("ls")
def list_folders(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="A folder of runs, or a study.")] = Path("runs"),
) -> None:
    """List runs and studies, the latest first, with their state, their score and what sets each apart."""
    from zerorl.study.listing import listing

    print(listing(folder))


@app.command()
def audit(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="JSONL, JSON, CSV, xlsx, Parquet, verl's console log, or a folder.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the report and the graded responses go.")],
    markers: Annotated[str, typer.Option(help="default, strict, zoo, oat, dr-grpo, or your own phrases.")] = "default",
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=NAME", help="Name a column: response, answer, step, a log's score and so on."),
    ] = None,
    problems: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Take gold answers from these problems, found in the prompts.")
    ] = None,
) -> None:
    """Grade another tool's rollouts and analyse their reflection, or diagnose its log of scalars."""
    from zerorl.experiment.audit import audit

    print(f"{audit(file, out, markers, column or (), problems)}\nReport: {out / 'report.html'}")


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: DIR/report.html, comparison.html or index.html.")
    ] = None,
) -> None:
    """Rebuild the report of a run or a study, compare runs with the first of them, or list reports in an index.

    Given one study's HTML report, it draws the verdict and its figures again from the data that the page carries.
    """
    from zerorl.analysis.episode_index import update_index
    from zerorl.report.comparison_page import write_comparison
    from zerorl.report.index_page import is_study_or_page, write_index
    from zerorl.report.opening import redraw
    from zerorl.report.run_page import write_report
    from zerorl.report.study_page import write_study_report
    from zerorl.store.run_folder import RunFolder

    if out and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise ZerorlError(f"--out takes a file that ends in .html, not {out}.")
    runs = [RunFolder(folder) for folder in folders]
    if len(runs) == 1 and (folders[0] / "study.json").is_file():
        write_study_report(folders[0], out)
        out = out or folders[0] / "report.html"
    elif len(runs) == 1 and is_study_or_page(folders[0]):
        redraw(folders[0], out := out or folders[0])
    elif all(map(is_study_or_page, folders)):
        write_index(folders, out := out or Path("index.html"))
    elif len(runs) == 1:
        write_report(runs[0], out := out or runs[0].report)
        if out == runs[0].report and not runs[0].busy():
            with runs[0].locked():
                update_index(runs[0])
    else:
        print(write_comparison(runs, out := out or Path("comparison.html")))
    print(f"Report: {out}")


@app.command(epilog=_settings_help("data."))
def problems(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A catalogue name, a hub id or a file.")],
    levels: Annotated[str | None, typer.Option(metavar="3-5", help="Levels to keep.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Drop problems that recur here; repeatable.")
    ] = None,
    settings: Settings = None,
    dropped: Annotated[bool, typer.Option("--dropped", help="Print the dropped rows, with reasons, instead.")] = False,
) -> None:
    """Print the kept problems as JSON Lines, and the funnel on standard error."""
    from zerorl.experiment.selection import select
    from zerorl.problems.funnel import stage_rows

    found = select(source, flatten(settings) | ({} if levels is None else {"data.levels": levels}), exclude or ())
    say(repr(found))
    for row in stage_rows(found.stages) if dropped else (problem.as_row() for problem in found):
        print(json.dumps(row))


@app.command()
def cache(
    clear: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Remove this cache, or all; repeatable.")
    ] = None,
) -> None:
    """Show what is cached between runs, and how large it is. Run folders are no part of it."""
    if clear:
        print(f"Removed {clear_caches(clear) / 1e6:,.1f} MB.")
    print(cache_listing())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a finished study must not fail over a minus sign
    atexit.register(gc.freeze)  # Python would otherwise spend a second collecting the libraries' objects as it exits.
    try:
        app()
    except ZerorlError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
