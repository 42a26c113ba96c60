"""The settings of the testbed's base model."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from zerorl.extend import Fraction, Section, derive, parse_levels, registered, registry, with_weights
from zerorl.extend.system import cache_folder

TESTBED = "zerorl:testbed"
"""The `model` that stands for the base model which a spec's `pretrain` section describes."""
RECIPE_VERSION = 1
"""Raise this whenever the same settings would give another model, so that no cache holds the earlier one."""
HEAD_WIDTH = 32
LEVELS = (1, 2, 3, 4, 5)
CHAIN_SETTINGS = ("families", "levels", "verify", "backtrack")
CORPUS_SETTINGS = {"chains": CHAIN_SETTINGS, "countdown": ("levels", "verify", "backtrack"), "household": ("mistakes",)}
Family = Literal["misses", "starts", "gaps"]


class PretrainSpec(Section):
    corpus: Annotated[str, registered("corpus")] = "chains"
    """What the testbed's model is pretrained on: chains, countdown, household, boards or boards-and-writing."""
    mistakes: Fraction = 0.5
    """In the household corpus, the share of the actions that are random."""
    families: Annotated[dict[Family, Annotated[float, Field(gt=0)]], BeforeValidator(with_weights)] = Field(
        {"misses": 3.0, "starts": 5.0, "gaps": 2.0}, min_length=1
    )
    """The families of problems in the testbed's corpus: a list of misses, starts and gaps, or each with its weight."""
    levels: Annotated[tuple[int, ...], BeforeValidator(lambda levels: parse_levels(levels) or LEVELS)] = LEVELS
    """Their levels, which are their numbers of steps, from 1 to 5."""
    verify: Fraction = 0.1
    """The share of the solutions of starts and gaps that give the right answer and then check it."""
    backtrack: Fraction = 0.2
    """The share that give a wrong answer, check it and try again. The rest go straight to the right answer."""
    width: int = Field(192, ge=HEAD_WIDTH, le=1024, multiple_of=HEAD_WIDTH)
    """The model's hidden size, a multiple of 32."""
    layers: int = Field(4, ge=1, le=32)
    """The model's depth."""
    steps: int = Field(1200, ge=1)
    """Number of optimiser steps."""
    problems_per_step: int = Field(48, ge=1, le=65_536)
    """Solved problems or games in each update. Each is newly generated."""
    learning_rate: float = Field(3e-3, gt=0)
    """Peak learning rate."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the first weights and the corpus. It is apart from `seed`, so that a study's runs share their base."""

    @field_validator("levels")
    @classmethod
    def _known_levels(cls, levels: tuple[int, ...]) -> tuple[int, ...]:
        if not set(levels) <= set(LEVELS):
            raise ValueError("the levels are 1 to 5")
        return levels

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.verify + self.backtrack > 1 + 1e-9:
            raise ValueError("pretrain.verify and pretrain.backtrack are shares, and cannot add up to more than 1")
        unread = [key for key in ("mistakes", *CHAIN_SETTINGS) if key not in CORPUS_SETTINGS.get(self.corpus, ())]
        if changed := [key for key in unread if getattr(self, key) != type(self).model_fields[key].default]:
            raise ValueError(f"pretrain.{changed[0]} does nothing with the corpus {self.corpus}")
        return self

    @property
    def text(self) -> Any:
        """The corpus's module. It has `pages(spec, step)`, a token's pattern `PIECE`, and a prompt's `TEMPLATE`."""
        return registry.find("corpus", self.corpus)

    @property
    def folder(self) -> Path:
        """Where the model of these settings is cached, or will be."""
        unread = {"corpus", "mistakes"} if self.corpus == "chains" else None
        settings = self.model_dump(exclude=unread) | {"families": sorted(self.families.items())}
        return cache_folder().absolute() / "testbed" / f"{derive(RECIPE_VERSION, sorted(settings.items())):016x}"
