from itertools import combinations

import numpy as np
import pytest

from zerorl.analysis.panels import Line, Panel
from zerorl.analysis.plots import COLOURS, MARKERS, curves


def boxes(figure):
    figure.draw_without_rendering()
    return {text.get_text(): text.get_window_extent() for text in figure.axes[0].texts}


@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("count", [2, 16])
def test_lines_are_labelled_where_they_end_and_no_two_labels_overlap(level, count):
    keys = {str(i): f"a long name for the arm {i}" for i in range(count)}
    figure = curves([{"step": step} | dict.fromkeys(keys, level * step) for step in (0, 1)], keys, fraction=True)
    found = list(boxes(figure).values())
    assert (len(found), figure.legends) == (count, [])
    assert not any(a.overlaps(b) for a, b in combinations(found, 2))
    assert all(box.x0 > figure.axes[0].bbox.x1 and figure.bbox.contains(box.x1, box.y1) for box in found)


def test_the_finding_is_marked_between_the_two_levels():
    lines = [
        Line(arm=arm, place=i, is_compared=True, points=[(0, 0.3, 0.3, 0.3), (steps, y, y, y)], final=f"{y:.0%}")
        for i, (arm, steps, y) in enumerate([("sft", 160, 0.1), ("rl", 40, 0.8)])
    ]
    found = boxes(Panel(title="", caption="", is_share=True, lines=lines, levels=(0.8, 0.1), gap="+70 points").figure())
    assert found["sft 10%"].y1 < found["+70 points"].y0 < found["rl 80%"].y0


def test_among_many_lines_the_finding_stays_next_to_its_bracket():
    lines = [
        Line(arm=str(i), place=i, is_compared=i < 2, points=[(0, 0.31, 0.3, 0.3), (40, y, y, y)], final=f"{y:.0%}")
        for i, y in enumerate((0.15, 0.31, 0.51, 0.23, 0.08))
    ]
    figure = Panel(title="", caption="", is_share=True, lines=lines, levels=(0.15, 0.31), gap="−16 points").figure()
    found = boxes(figure)
    assert found["−16 points"].y1 < found["2 51%"].y0


@pytest.mark.parametrize(
    "ends", [(0.532, 0.536, 0.17), (0.89, 0.33, 0.6), (0.98, 0.99, 0.2), (0.01, 0.03, 0.9), (0.7, 0.6, 0.1)]
)
def test_the_finding_hides_no_line(ends):
    lines = [
        Line(arm=str(i), place=i, is_compared=i < 2, points=[(0, 0.3, 0.3, 0.3), (40, y, y, y)], final=f"{y:.0%}")
        for i, y in enumerate(ends)
    ]
    figure = Panel(title="", caption="", is_share=True, lines=lines, levels=ends[:2], gap="+10.4 points").figure()
    label = boxes(figure)["+10.4 points"]
    drawn = [line.get_path().transformed(line.get_transform()) for line in figure.axes[0].lines]
    assert not any(path.intersects_bbox(label, filled=False) for path in drawn)
    assert figure.bbox.contains(label.x0, label.y1)


# Machado, Oliveira and Fernandes (2009), for full protanopia and deuteranopia, in linear RGB.
PROTAN = [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]]
DEUTAN = [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]]


@pytest.mark.parametrize("vision", [PROTAN, DEUTAN])
def test_the_first_colours_stay_apart_under_colour_blindness_and_each_has_its_marker(vision):
    def distance(*colours):
        linear = (np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255) ** 2.2
        first, second = (linear @ np.array(vision).T).clip(0, 1) ** (1 / 2.2)
        return np.linalg.norm(first - second)

    assert min(distance(*pair) for pair in combinations(COLOURS[:3], 2)) > 0.25
    assert distance("#d9771c", "#7a9a1c") < 0.25  # An orange and a green that are confused.
    assert len(set(MARKERS)) == len(COLOURS)
