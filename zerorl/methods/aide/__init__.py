"""AIDE (Jiang et al., 2025), as the stage `aide`: the model writes solutions, and a tree search keeps the best."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from zerorl.extend import INPUT_PATH, RUNS_CODE, Commas, Fraction, Method, RunSpec, Section, Text, ZerorlError


def _as_text(value: Any) -> Any:
    """A spec's file gives every value back as text, and a resumed run must find the settings that it began with."""
    if isinstance(value, dict):
        return {key: _as_text(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_text, value))
    return value if value is None else str(value)


class AideSpec(Section):
    trains: ClassVar[bool] = False
    table: Annotated[Text | None, INPUT_PATH] = None
    """A file of rows from which to predict a column, or `sklearn:diabetes`, `sklearn:wine` and the like."""
    target: Text = "target"
    """That column."""
    metric: Literal["accuracy", "rmse"] = "accuracy"
    """accuracy for a column of classes, or rmse for one of numbers."""
    seconds: int = Field(20, ge=1, le=3600)
    """Processor time for each script."""
    recipe: Annotated[Text | None, INPUT_PATH, RUNS_CODE] = None
    """In place of a table, a preset or a spec's file to improve."""
    fixed: Annotated[dict[str, Any], BeforeValidator(_as_text)] = Field({})
    """Settings for every run of the recipe, such as a low `grpo.steps`."""
    space: dict[str, Annotated[tuple[Text, ...], Commas, Field(min_length=1)]] = Field({})
    """The recipe's keys that may be changed, each with the values that it may take."""
    confirm_seeds: Annotated[tuple[int, ...], Commas, Field(min_length=2)] = (101, 102, 103)
    """The new seeds with which the winning recipes are run again, on test problems."""
    steps: int = Field(20, ge=1, le=500)
    """The budget: solutions that are written and run."""
    searches: int = Field(1, ge=1, le=20)
    """Independent searches, each with that budget and its own baseline."""
    drafts: int = Field(5, ge=1)
    """Solutions that are written from nothing before any is debugged or improved."""
    parallel: int = Field(1, ge=1)
    """Solutions that are written at once, from the same tree. A local model writes several as fast as one."""
    debug_probability: Fraction = 0.5
    """How often a buggy leaf is debugged, if there is one, in place of improving the best solution."""
    debug_depth: int = Field(3, ge=0)
    """Attempts in a row to mend one solution, at most."""
    temperature: float = Field(0.7, gt=0)
    """The temperature at which the model writes."""
    baseline: bool = True
    """Also spend the same budget without a tree: on independent drafts or, for a recipe, on random search."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if bool(self.recipe) != bool(self.space) or (self.fixed and not self.recipe):
            raise ValueError("set aide.recipe and aide.space together")
        return self


class Aide(Method):
    sections = {"aide": AideSpec}
    provides = {"stage": {"aide": ".search:run_aide"}, "task": ".search:prepare", "report": ".report"}

    def is_used(self, spec: RunSpec) -> bool:
        return "aide" in spec.stage_steps

    def check(self, spec: RunSpec) -> None:
        if self.is_used(spec) and (spec.stages != "aide" or bool(spec.aide.table) == bool(spec.aide.recipe)):
            raise ZerorlError("AIDE needs stages=aide alone, and either aide.table or aide.recipe.")


METHOD = Aide()
