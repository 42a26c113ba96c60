"""The game `numberline`, after NumberLine of RL4VLM (Zhai et al., 2024), on which CoSo was tested.

An image shows a target and the current number, and each action moves the current number by one. The text tells neither.
"""

from itertools import permutations

from PIL import Image, ImageDraw

from zerorl.envs import Observation
from zerorl.extend import derive

NUMBERS = range(10)
FARTHEST = 3
MOVES = {"up": 1, "down": -1}


class NumberLine:
    instructions = "Move the current number up or down until it is the target."
    in_process = True

    def tasks(self, split: str) -> list[str]:
        """A quarter of the pairs of a start and a target are in `test`."""
        pairs = [pair for pair in permutations(NUMBERS, 2) if abs(pair[0] - pair[1]) <= FARTHEST]
        pairs.sort(key=derive)
        chosen = {"test": pairs[: len(pairs) // 4], "train": pairs[len(pairs) // 4 :]}.get(split, [])
        return [f"{start}-to-{target}" for start, target in chosen]

    def reset(self, task: str) -> Observation:
        self.current, self.target = map(int, task.split("-to-"))
        return self._observe()

    def step(self, action: str) -> Observation:
        self.current = min(max(self.current + MOVES.get(action, 0), NUMBERS[0]), NUMBERS[-1])
        return self._observe()

    def expert(self) -> tuple[str, str]:
        return f"Target {self.target}, current {self.current}.", "up" if self.current < self.target else "down"

    def _observe(self) -> Observation:
        image = Image.new("RGB", (224, 224), "white")
        text = f"Target: {self.target}\nCurrent: {self.current}"
        ImageDraw.Draw(image).multiline_text((16, 64), text, "black", font_size=36, spacing=20)
        return Observation("", list(MOVES), won=self.current == self.target, images=[image])
