"""How common a marker is at each step of a run, from its stored responses. Nothing is sampled again."""

import numpy as np
import pandas as pd

from zerorl.analysis.episode_index import MARKS, EpisodeIndex
from zerorl.analysis.markers import Markers
from zerorl.analysis.reflection import own_hits
from zerorl.records import Problem


def marker_shares(index: EpisodeIndex, source: str, markers: Markers | None = None) -> pd.Series:
    """By step, the share of the responses from `source` that have one of `markers`, or else a strict marker.

    `source` is `"training"`, or a set and a mode. Training samples count for the step before, whose weights wrote them.
    """
    rows = index.table[index.table.source == source]
    if markers is None:
        has_marker = (rows.marks.to_numpy() & 1 << MARKS.index("strict")) > 0
    else:
        texts = index.texts(rows.index.to_numpy())
        has_marker = np.array([bool(own_hits(markers, text, Problem("", question, ""))) for question, text in texts])
    steps = rows.step.to_numpy() - (source == "training")
    return pd.Series(has_marker, dtype=float).groupby(steps).mean()
