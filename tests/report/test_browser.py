"""JupyterLab and the reports in headless Chromium."""

import base64
import os
import re
import shutil
from dataclasses import replace
from itertools import accumulate

import nbformat
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from zerorl.analysis.study_plots import bands
from zerorl.report.cards import card
from zerorl.report.exhibits import Chart
from zerorl.report.markup import prose, templates
from zerorl.report.run_page import write_report
from zerorl.store.run_folder import RunFolder

from support.harness import CHROMIUM_FLAGS, ROOT, jupyter_server, needs_methods, read_lines
from support.notebooks import papermill
from support.pages import ATTACK

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=120_000)

TRAIN = """
import pathlib, time, zerorl
from zerorl.train.grpo import GrpoTrainer
from zerorl.steps import Grpo
from zerorl.train.learner import Learner

def update(self, episodes, step, *spent, real=GrpoTrainer.update):
    while step == 3 and not pathlib.Path("go").exists():
        time.sleep(0.1)
    return real(self, episodes, step, *spent)

GrpoTrainer.update = update
with zerorl.widgets.watch("run"):
    run = zerorl.run("tiny.yaml", "run")
"""


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS.split())
        page = browser.new_page(viewport={"width": 1200, "height": 2400})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@pytest.fixture
def lab(tmp_path):
    """The address of `test.ipynb` in a JupyterLab that has its own settings and asks the internet nothing."""
    home = tmp_path / "jupyter"
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    options = ["--ServerApp.port=0", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    env = os.environ | dict.fromkeys(folders, str(home))
    with jupyter_server(["jupyterlab", *options], tmp_path, env, "lab/tree/test.ipynb") as url:
        yield url


@pytest.mark.slow
def test_in_jupyterlab_the_curve_grows_and_the_explorer_follows_its_filters(page, lab, spec_file, finished, tmp_path):
    cells = [nbformat.v4.new_code_cell(source) for source in (TRAIN, "zerorl.widgets.explore(run)")]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "test.ipynb")
    page.goto(lab)
    # JupyterLab skips a cell that is run before the kernel is there, and only the status bar tells when that is.
    expect(page.get_by_text("(ipykernel) | Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator('[data-command="runmenu:run-all"]').click()

    live, explorer = (page.locator(".jp-CodeCell").nth(i).locator(".jp-Cell-outputArea") for i in (0, 1))

    def dots():
        address = live.get_by_role("img", name="Entropy").get_attribute("src")
        return base64.b64decode(address.partition(",")[2]).count(b"<circle")

    expect(live).to_contain_text(re.compile(r"Step 2 of 5 · about \d+ seconds left"))
    assert dots() == 2
    (tmp_path / "go").touch()
    expect(live).to_contain_text("Step 5 of 5")
    assert dots() == 5

    table = finished.episodes
    expect(explorer).to_contain_text(f"{len(table)} of {len(table)} responses match")
    explorer.get_by_label("From").select_option("training")
    explorer.get_by_label("Verdict").select_option("correct")
    right = table.query("set == 'train' and correct")
    expect(explorer).to_contain_text(f"{len(right)} of {len(table)} responses match, and 100.0% of those are right")
    expect(explorer.locator(".tile")).to_have_count(8)
    explorer.get_by_role("button", name="Response", exact=True).click()
    expect(explorer.locator(".tile")).to_have_count(1)
    (responses := explorer.locator("select[size]")).focus()
    for place in (1, 2):
        page.keyboard.press("ArrowDown")
        expect(responses).to_have_js_property("selectedIndex", place)
    expect(responses).to_be_focused()
    explorer.get_by_label("Text").fill("no such words")
    explorer.get_by_label("Text").press("Enter")
    expect(explorer).to_contain_text(f"0 of {len(table)} responses match.")


def test_a_report_requests_nothing_and_runs_no_script_from_a_model(page, finished, tmp_path):
    folder = RunFolder(shutil.copytree(finished.path, tmp_path / "run"))
    hostile = ATTACK + '<img src="leak.png"><link rel="stylesheet" href="leak.css">'
    episodes = folder.episodes(5, "heldout", "greedy")
    for episode in episodes:
        episode.turns[0].text, episode.verdict = hostile, replace(episode.verdict, extracted=hostile)
    folder.write_episodes(5, "heldout", "greedy", episodes)
    write_report(folder)

    def events(html):
        """Without the page's own policy, which would hide a fault in the escaping."""
        (tmp_path / "page.html").write_text(re.sub('<meta http-equiv="Content-Security-Policy".*?>', "", html))
        seen, tab = [], page.context.browser.new_page()
        tab.on("request", lambda request: seen.append(request.url.rpartition("/")[2]))
        tab.on("dialog", lambda dialog: (seen.append("alert"), dialog.dismiss()))
        tab.goto((tmp_path / "page.html").as_uri(), wait_until="networkidle")
        return set(seen) - {"page.html"}

    assert events(hostile) >= {"alert", "leak.png", "leak.css"}
    assert events(folder.report.read_text()) == set()
    page.goto(folder.report.as_uri())
    expect(page.locator(".pair").first).to_contain_text("<script>alert(1)</script>")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0) && document.images.length") == 4


FORMULAS = [
    r"\[\begin{aligned} 2x + 1 &= 7 \\ 2x &= 6 \end{aligned}\]",
    r"$x = 1 \quad 2 \quad 3$",
    r"\[ 10% \times 250 = 25 \]",
    r"$\cancel{5} 6$",
    "```\necho $1/$2\n```",
    "Tom has 5$, Ann has 3$.",
    "$ x $, $1 2$, $1$2, $3$$4$",
    r"$2\frac{1}{2}$, $\sqrt[3]{8}$, $x_1^2$, $x^2_1$, $1\,000$, $1\!2$, $2^34$, $\binom{5}{2} 7$",
]
# For each passage, its digits in order. A space stands wherever a reader sees a sign, a gap or a change of level.
DIGITS_AS_SEEN = """() => [...document.querySelectorAll(".text")].map(passage => {
  const walker = document.createTreeWalker(passage, NodeFilter.SHOW_TEXT), range = document.createRange();
  let seen = "", last = null;
  while (walker.nextNode()) {
    const node = walker.currentNode;
    for (let i = 0; i < node.length; i++) {
      range.setStart(node, i), range.setEnd(node, i + 1);
      const box = range.getBoundingClientRect(), character = node.data[i];
      if (!/[0-9]/.test(character)) {
        if (box.width > 1 || character === "\\n") last = null;
      } else if (box.width && node.parentElement.checkVisibility({visibilityProperty: true})) {
        const gaps = last && [box.left - last.right, box.top - last.top, box.bottom - last.bottom];
        const touches = gaps?.every(gap => Math.abs(gap) < 1.5);
        seen += (touches ? "" : " ") + character, last = box;
      }
    }
  }
  return seen;
})"""


def changed_passages(page, texts, typeset=prose):
    """The texts whose digits are not shown in order, or in which two numbers have run together."""
    style = templates().get_template("style.css").render()
    blocks = "".join(f'<div class="text" style="white-space: pre">{typeset(text)}</div>' for text in texts)
    page.set_content(f"<!doctype html><style>{style}</style>{blocks}")
    changed = []
    for text, seen in zip(texts, page.evaluate(DIGITS_AS_SEEN), strict=True):
        written, shown = re.findall("[0-9]+", text), seen.split()
        written_ends, shown_ends = (set(accumulate(map(len, numbers))) for numbers in (written, shown))
        if "".join(written) != "".join(shown) or not written_ends <= shown_ends:
            changed.append((text, seen))
    return changed


def test_typesetting_keeps_every_digit_in_order_and_numbers_apart(page):
    assert changed_passages(page, FORMULAS) == []
    assert page.locator("math").count() >= 10
    for faulty in (
        "<mn>1</mn><mn>2</mn>",
        "<mn>2</mn><mo>,</mo><mn>1</mn>",
        "<mphantom><mn>1</mn></mphantom><mn>2</mn>",
    ):
        assert changed_passages(page, ["1 2"], lambda _, faulty=faulty: f"<math>{faulty}</math>")


@pytest.mark.slow
def test_typesetting_keeps_the_digits_of_real_outputs(page, real_data):
    texts = [text for row in read_lines(real_data / "math_cot_100_labelled.jsonl") for text in row["response"]]
    for row in read_lines(real_data / "gsm8k_gpt3_labelled.jsonl"):
        texts += [output["solution"] for output in row.values() if isinstance(output, dict)]
    typeset = [text for text in texts if "<math" in prose(text)]
    assert len(typeset) > 700
    for start in range(0, len(typeset), 50):
        assert changed_passages(page, typeset[start : start + 50]) == []


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1280])
def test_no_committed_report_is_wider_than_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    for report in sorted((ROOT / "reports").glob("*.html")):
        page.goto(report.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == width, report.name


FIRST_SCREEN = """() => {
  const picture = document.querySelector("figure img"), before = document.createRange();
  before.setStart(document.querySelector("main"), 0), before.setEndBefore(picture);
  const bottom = element => element.getBoundingClientRect().bottom;
  return {
    words: before.toString().match(/\\S*\\w\\S*/g).length,
    bottom: Math.max(bottom(picture), bottom(document.querySelector(".lede"))),
  };
}"""


def test_a_report_opens_with_its_verdict_and_picture_on_one_screen(page, finished):
    earlier = re.findall(r"reports/([\w-]+\.html)\)†", (ROOT / "docs/results.md").read_text(encoding="utf-8"))
    current = [report for report in sorted(ROOT.glob("reports/*.html")) if report.name not in (*earlier, "index.html")]
    assert len(current) > len(earlier)
    page.set_viewport_size({"width": 1280, "height": 800})
    for report in (finished.path / "report.html", *current):
        page.goto(report.as_uri())
        found = page.evaluate(FIRST_SCREEN)
        assert found["words"] <= 120, report.name
        assert found["bottom"] <= 800, report.name
        expect(page.locator(".section table").first).not_to_be_visible()


def test_charts_side_by_side_stay_level_when_one_title_wraps(page):
    figure = bands({"": pd.DataFrame([0.1, 0.2])}, {"": 0}, fraction=True)
    page.set_content(card("charts", charts=[Chart(title, "A caption.", figure) for title in ("Short", "Long " * 20)]))
    left, right = (picture.bounding_box() for picture in page.locator("figure img").all())
    assert left["x"] < right["x"] and left["y"] == right["y"]


UNTRUSTED = """
import zerorl, zerorl.notebook
from IPython.display import HTML
from zerorl.report.cards import card

zerorl.notebook.accept_settings()
step = {"value": 0, "count": 1, "right": None, "chosen": False, "later": False, "last": True}
places = [("root", 1, 1, 2), ("upper", 1, 2, 1), ("lower", 2, 2, 1)]
nodes = [step | {"text": text, "row": row, "column": column, "span": span} for text, row, column, span in places]
about = dict.fromkeys(("question", "answer", "name", "model", "verifier"), "") | {"correct": True, "chosen": 0}
tree = card("search", shown=about | {"nodes": nodes, "tokens": 1, "budget": 1, "left_out": 0})
display(zerorl.widgets.watch(RUN), HTML(tree), zerorl.load_run(RUN))
"""


@pytest.mark.slow
@needs_methods
def test_an_untrusted_notebook_keeps_its_figures_and_its_link_to_a_run_elsewhere(page, lab, finished, tmp_path):
    cells = [nbformat.v4.new_code_cell(f"RUN = {str(finished.path)!r}{UNTRUSTED}")]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "in.ipynb")
    (tmp_path / "work").mkdir()
    done = papermill(tmp_path / "in.ipynb", cwd=tmp_path / "work", out="../test.ipynb")
    assert done.returncode == 0, done.stderr
    page.goto(lab)
    output = page.locator(".jp-Cell-outputArea")
    expect(output.locator("img")).to_have_count(8)
    assert output.locator("style").count() == 0  # It is untrusted.
    page.wait_for_function("[...document.querySelectorAll('.jp-OutputArea img')].every(i => i.naturalWidth > 0)")
    root, upper, lower = (output.get_by_text(text, exact=True).bounding_box() for text in ("root", "upper", "lower"))
    assert root["x"] < upper["x"] == lower["x"]
    assert upper["y"] < lower["y"]
    output.get_by_role("link", name="test.report.html").click()
    expect(page.frame_locator(".jp-HTMLViewer iframe").locator("h1")).to_contain_text("GRPO steps")
