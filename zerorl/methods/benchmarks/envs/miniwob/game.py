"""MiniWoB++ as a game. The pages, their seeding and their scoring are the `miniwob` package's own."""

import json
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import ZerorlError, nearest
from zerorl.methods.benchmarks.envs.miniwob import expert
from zerorl.methods.benchmarks.envs.miniwob.browser import START_TIME, Browser
from zerorl.methods.benchmarks.envs.miniwob.elements import FIELDS, READ_PAGE, Element, leaves

WIDTH, HEIGHT = 160, 210
WINDOW = (500, 320)  # MiniWoB++'s own. In a window of the task's size, some pages scroll the task out of sight.
SEEDS = {"test": range(200), "validation": range(200, 400), "train": range(1000, 2000)}
MILLISECONDS_A_TURN = 500
MAX_ACTION_CHARS = 1000
# A page's own limit of some seconds is lifted, since agent.max_turns is the limit here.
_BEGIN = """([seed, mode]) => {
  core.EPISODE_MAX_TIME = 1e9; Math.seedrandom(seed); core.setDataMode(mode); core.startEpisodeReal();
}"""
_GOAL = "() => { const said = core.getUtterance(); return said.utterance ?? said; }"
_CHOOSE = """([ref, text]) => {
  const list = core.previousDOMInfo[ref];
  [...list.options].find(option => option.text == text).selected = true;
  list.dispatchEvent(new Event("change", {bubbles: true}));
}"""
_ELEMENT_ACTIONS = "click N, type N TEXT, select N OPTION"
_MOUSE_ACTIONS = (
    "mouse click X Y, mouse double X Y, mouse move X Y, mouse drag X Y X Y, mouse scroll X Y PIXELS, write TEXT, "
    f"press KEY, wait. The screen is {WIDTH} pixels wide and {HEIGHT} high"
)


class MiniWoB:
    """A task is `PAGE/SEED`. It is won only by the page's full reward, with no penalty for time."""

    case_sensitive = True

    def __init__(self, tasks: Sequence[str] = expert.TASKS, observe: str = "text", act: str = "elements") -> None:
        if not (package := find_spec("miniwob")):
            raise ZerorlError("MiniWoB++ is not installed. Run pip install 'zerorl[miniwob]'.")
        folder = Path(str(package.origin)).with_name("html")
        known = sorted(file.stem for file in folder.glob("miniwob/*.html"))
        self.names = known if list(tasks) == ["all"] else list(dict.fromkeys(tasks))
        if unknown := [name for name in self.names if name not in known]:
            raise ZerorlError(f"MiniWoB++ has no task '{unknown[0]}'. {nearest(unknown[0], known)}")
        self.observe, self.act, self.browser = observe, act, Browser(folder, *WINDOW)
        offered = [_ELEMENT_ACTIONS] * (act != "mouse") + [_MOUSE_ACTIONS] * (act != "elements")
        self.instructions = f"You use a web page. Actions: {', '.join(offered)}."

    def tasks(self, split: str) -> list[str]:
        return [f"{name}/{seed}" for seed in SEEDS.get(split, ()) for name in self.names]

    def reset(self, task: str) -> Observation:
        self.name, seed = task.split("/")
        self.page, self.steps_taken = self.browser.open(f"miniwob/{self.name}.html"), 0
        self.numbers: dict[int, int] = {}
        """An element keeps its number for the whole episode."""
        self.page.clock.set_system_time(START_TIME)
        self.page.mouse.move(0, 0)
        self.page.evaluate(_BEGIN, [int(seed), "train" if int(seed) in SEEDS["train"] else "test"])
        self.page.clock.run_for(MILLISECONDS_A_TURN)
        self.goal = self.page.evaluate(_GOAL)
        return self._look(f"{self.goal}\n\n")

    def step(self, action: str) -> Observation:
        accepted = len(action) <= MAX_ACTION_CHARS and (
            (self.act != "mouse" and self._on_element(action)) or (self.act != "elements" and self._by_hand(action))
        )
        if not accepted:
            return Observation("Nothing happens.", self._actions(), accepted=False)
        self.steps_taken += 1
        self.page.clock.run_for(MILLISECONDS_A_TURN)
        done, reward = self.page.evaluate("[WOB_DONE_GLOBAL, WOB_RAW_REWARD_GLOBAL]")
        return Observation("", won=reward == 1, lost=reward != 1, accepted=True) if done else self._look()

    def expert(self) -> tuple[str, str]:
        if self.name not in expert.TASKS:
            raise ZerorlError(f"the expert plays only {', '.join(expert.TASKS)}. For {self.name}, use a teacher")
        verb, element, text = expert.next_step(self.name, self.goal, self.elements, self.steps_taken)
        thought = text or element.text or element.kind
        if self.act != "mouse":
            return thought, f"{verb} {self.numbers[element.ref]} {text}".strip()
        if text and self.page.evaluate("ref => core.previousDOMInfo[ref] == document.activeElement", element.ref):
            return thought, f"write {text}"
        return thought, "press Tab" if verb == "select" else "mouse click {} {}".format(*element.centre)

    def close(self) -> None:
        self.browser.close()

    def _look(self, heading: str = "") -> Observation:
        self.elements = list(leaves(json.loads(self.page.evaluate(READ_PAGE))))
        for element in self.elements:
            if element.ref > 0:
                self.numbers.setdefault(element.ref, len(self.numbers) + 1)
        lines = [] if self.observe == "screenshot" else list(map(self._line, self.elements))
        area = {"x": 0, "y": 0, "width": WIDTH, "height": HEIGHT}
        images = [] if self.observe == "text" else [self.page.screenshot(animations="disabled", clip=area)]
        text = (heading + "\n".join(lines)).replace("<image>", "<image >").strip()
        return Observation(text, self._actions(), accepted=True, images=images)

    def _line(self, element: Element) -> str:
        if element.ref < 0:
            return element.text
        place = " at {} {}".format(*element.centre) if self.act != "elements" else ""
        return f"{self.numbers[element.ref]} {element.describe()}{place}"

    def _actions(self) -> list[str]:
        """What a random player chooses from: each element's click and options, and each text that the goal quotes."""
        actions = []
        for element in (element for element in self.elements if element.ref > 0):
            texts = re.findall('"(.*?)"', self.goal) if element.kind in FIELDS else []
            if self.act == "mouse":
                actions += ["mouse click {} {}".format(*element.centre), *(f"write {text}" for text in texts)]
            else:
                number = self.numbers[element.ref]
                actions += [f"click {number}", *(f"type {number} {text}" for text in texts)]
                actions += [f"select {number} {option}" for option in element.options]
        return list(dict.fromkeys(actions))

    def _on_element(self, action: str) -> bool:
        if not (found := re.fullmatch(r"(click|type|select) ([0-9]+)(?: (.+))?", action, re.DOTALL)):
            return False
        verb, number, text = found.groups()
        element = next((element for element in self.elements if self.numbers.get(element.ref) == int(number)), None)
        if not element or (verb == "click") != (text is None) or (verb == "select" and text not in element.options):
            return False
        if verb == "select":
            self.page.evaluate(_CHOOSE, [element.ref, text])
        else:
            self.page.evaluate("ref => core.elementClick(ref)", element.ref)
        if verb == "type":
            self.page.keyboard.type(text)
        return True

    def _by_hand(self, action: str) -> bool:
        """The mouse and the keyboard, as a person has them."""
        verb, _, rest = action.partition(" ")
        if verb == "write" and rest:
            self.page.keyboard.type(rest)
            return True
        if verb == "press":
            return self._press(rest)
        if found := re.fullmatch(r"mouse (\w+)((?: -?[0-9]{1,4})+)", action):
            return _use_mouse(self.page.mouse, found[1], list(map(int, found[2].split())))
        return action == "wait"

    def _press(self, keys: str) -> bool:
        """An unknown key is refused before any of the others is down."""
        named = "Enter|Tab|Escape|Space|Backspace|Delete|Home|End|Page(Up|Down)|Arrow(Up|Down|Left|Right)"
        if is_known := re.fullmatch(rf"((Control|Shift|Alt)\+)*({named}|[A-Za-z0-9])", keys):
            self.page.keyboard.press(keys)
        return bool(is_known)


def _use_mouse(mouse: Any, verb: str, numbers: list[int]) -> bool:
    if len(numbers) != {"click": 2, "double": 2, "move": 2, "drag": 4, "scroll": 3}.get(verb):
        return False
    x, y, *more = numbers
    if not (0 <= x < WIDTH and 0 <= y < HEIGHT):
        return False
    mouse.move(x, y)
    if verb in ("click", "double"):
        mouse.click(x, y, click_count=2 if verb == "double" else 1)
    elif verb == "drag":
        mouse.down()
        mouse.move(*more, steps=5)
        mouse.up()
    elif verb == "scroll":
        mouse.wheel(0, *more)
    return True
