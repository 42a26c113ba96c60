"""The `zerorl` command."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from zerorl.errors import ZerorlError
from zerorl.files import shipped
from zerorl.progress import say
from zerorl.settings import flatten, load_spec, presets
from zerorl.spec import RunSpec, spec_fields

app = typer.Typer(
    help="Reinforcement learning on a base language model with rule-based rewards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")]


def _settings_help(prefix: str = "") -> str:
    fields = [(key, info) for key, info in spec_fields() if key.startswith(prefix)]
    return "Settings:\n\n" + "\n\n".join(f"{key}: {info.description}" for key, info in fields)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Copy out the notebooks, presets and sample files. Nothing is overwritten."""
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
) -> None:
    """Train through the notebook and write a report. The same command resumes a broken run."""
    from zerorl.notebook import default_folder
    from zerorl.results import load_run
    from zerorl.store import RunFolder

    overrides = flatten(settings)
    name = name or _preset_for_this_machine()
    spec = load_spec(name, overrides)
    folder = RunFolder(out or default_folder(name, spec))
    folder.check(spec)
    if folder.finished() and folder.report.exists():
        say(f"The run in {folder.path} is already finished.")
    else:
        from zerorl.launch import execute

        if folder.exists():
            with folder.locked():  # refuse a second writer now, not after a kernel has started
                pass
        say(f"Running {name} in {folder.path}.")
        execute(spec, folder)
    print(f"{load_run(folder.path)!r}\nReport: {folder.report}")


def _preset_for_this_machine() -> str:
    import torch

    name, found = ("qwen2.5-0.5b", "A") if torch.cuda.is_available() else ("quickstart", "No")
    say(f"{found} CUDA GPU was found, so the preset is {name}.")
    return name


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: DIR/report.html, or comparison.html for several.")
    ] = None,
) -> None:
    """Rebuild a run's report, or compare several runs."""
    from zerorl.report.comparison_page import write_comparison
    from zerorl.report.run_page import write_report
    from zerorl.store import RunFolder

    if out and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise ZerorlError(f"--out takes a file that ends in .html, not {out}.")
    runs = [RunFolder(folder) for folder in folders]
    if len(runs) == 1:
        write_report(runs[0], out := out or runs[0].report)
    else:
        write_comparison(runs, out := out or Path("comparison.html"))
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
    from zerorl.problems.funnel import stage_rows
    from zerorl.selection import select

    spec = load_spec(RunSpec(), flatten(settings) | ({} if levels is None else {"data.levels": levels}))
    found = select(source, spec, exclude or ())
    say(repr(found))
    for row in stage_rows(found.stages) if dropped else (problem.as_row() for problem in found):
        print(json.dumps(row))


def main() -> None:
    try:
        app()
    except ZerorlError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
