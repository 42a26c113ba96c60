"""The shop's pages, and a scripted shopper."""

import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import product as combinations

from zerorl.envs import Observation
from zerorl.extend import ZerorlError
from zerorl.methods.benchmarks.envs.webshop.catalogue import Product
from zerorl.methods.benchmarks.envs.webshop.generated import generated_catalogue, title_nouns
from zerorl.methods.benchmarks.envs.webshop.official import noun_finder, official_catalogue
from zerorl.methods.benchmarks.envs.webshop.reward import is_same_option, purchase_reward

PAGE_SIZE = 10
Buttons = dict[str, Callable[[], Observation]]


class WebShop:
    """A task is `SPLIT-NUMBER`. A purchase earns a reward from 0 to 1, and only 1 counts as a win."""

    instructions = "You buy one product in a shop. Actions: search[WORDS], click[BUTTON]. Buttons are in brackets."
    in_process = True
    results: list[Product]

    def __init__(self, folder: str | None = None, goals: str = "human") -> None:
        if not (find_spec("rapidfuzz") and find_spec("ijson")):
            raise ZerorlError("The shop needs RapidFuzz and ijson. Run pip install 'zerorl[webshop]'.")
        self.nouns = noun_finder() if folder else title_nouns
        self.catalogue = official_catalogue(folder, goals) if folder else generated_catalogue()

    def tasks(self, split: str) -> list[str]:
        return [f"{split}-{number}" for number in range(self.catalogue.goal_count(split))]

    def reset(self, task: str) -> Observation:
        split, number = task.split("-")
        self.goal = self.catalogue.goal(split, int(number))
        self.intended, self.queries = self.catalogue.product(self.goal.asin), list[str]()
        return Observation(f"Instruction: {self.goal.instruction}\n\n{self._start().text}", self._actions())

    def step(self, action: str) -> Observation:
        found = re.fullmatch(r"(search|click) ?\[(.+)\]", action)
        if found and found[1] == "search":
            self.queries.append(found[2])
            self.results = self.catalogue.search(found[2])
            return self._list(0)
        if found and (press := self.buttons.get(found[2].strip())):
            return press()
        return Observation("Nothing happens.", self._actions(), accepted=False)

    def expert(self) -> tuple[str, str]:
        """It knows each listed product's reward without opening its page. Its second search is for the right title."""
        if self.product:
            wanted = self._best_options(self.product)
            missing = [option for option in wanted if option not in self.chosen.values()]
            return ("choose an option", f"click[{missing[0]}]") if missing else ("it all fits", "click[buy now]")
        best = self._best_reward(self.intended)
        listed = [product for product in self.results if self._best_reward(product) >= best]
        if listed and listed[0].asin.lower() in self.buttons:
            return "this one fits", f"click[{listed[0].asin.lower()}]"
        if listed:
            return "none of these fits", "click[next >]"
        words = self.intended.title if self.queries else " ".join([*self.goal.attributes, self.intended.query])
        return "look for it", f"search[{' '.join(words.lower().split())}]"

    def _start(self) -> Observation:
        self.results = []
        self.product: Product | None = None
        return self._show(["This is the search page."], {})

    def _list(self, page: int) -> Observation:
        self.page, self.product = page, None
        shown = self.results[page * PAGE_SIZE :][:PAGE_SIZE]
        lines = [f"Page {page + 1}, of {len(self.results)} results."]
        lines += [f"[{product.asin}] {product.title}, ${product.price:.2f}" for product in shown]
        moves: Buttons = {"< Prev": partial(self._list, page - 1)} if page else {}
        if (page + 1) * PAGE_SIZE < len(self.results):
            moves["Next >"] = partial(self._list, page + 1)
        links: Buttons = {product.asin: partial(self._open, product, {}) for product in shown}
        return self._show(lines, moves | {"Back to Search": self._start}, links)

    def _open(self, product: Product, chosen: dict[str, str]) -> Observation:
        self.product, self.chosen = product, chosen
        lines, links = [f"{product.title}, ${product.price:.2f}"], Buttons()
        for name, values in product.options.items():
            offered = " ".join(f"[{value}]" for value in values)
            lines.append(f"{name}: {offered}" + (f", of which {chosen[name]} is chosen" if name in chosen else ""))
            links |= {value: partial(self._open, product, chosen | {name: value}) for value in values}
        back: Buttons = {"< Prev": partial(self._open, product, chosen), "Back to Search": self._start}
        moves: Buttons = {
            "Description": partial(self._show, [product.description], back),
            "Features": partial(self._show, product.features, back),
            "Buy Now": partial(self._buy, product),
        }
        return self._show(lines, moves | back | {"< Prev": partial(self._list, self.page)}, links)

    def _buy(self, product: Product) -> Observation:
        reward = purchase_reward(product, self.chosen.values(), self.goal, self.intended, self.nouns)
        return Observation(f"You bought {product.title}.", reward=reward, done=True, accepted=True)

    def _show(self, lines: list[str], moves: Buttons, links: Buttons | None = None) -> Observation:
        """`links` stand in `lines` already, and `moves` go below them."""
        self.buttons = {" ".join(name.lower().split()): press for name, press in {**(links or {}), **moves}.items()}
        text = "\n".join([*lines, " ".join(f"[{name}]" for name in moves)]).strip()
        return Observation(text, self._actions(), accepted=True)

    def _actions(self) -> list[str]:
        """Any search is admissible. The one that is listed, for a random player, is for the instruction's words."""
        return [f"click[{name}]" for name in self.buttons] or [f"search[{self.goal.instruction.lower()}]"]

    def _best_options(self, product: Product) -> tuple[str, ...]:
        def met(chosen: tuple[str, ...]) -> int:
            return sum(any(is_same_option(wanted, option) for option in chosen) for wanted in self.goal.options)

        fitting = [[value for value in values if met((value,))] for values in product.options.values()]
        return max(combinations(*filter(None, fitting)), key=met)

    def _best_reward(self, product: Product) -> float:
        return purchase_reward(product, self._best_options(product), self.goal, self.intended, self.nouns)
