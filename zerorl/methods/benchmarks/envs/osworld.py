"""OSWorld (Xie et al., 2024), through the `DesktopEnv` of its package `desktop-env`. It needs a virtual machine."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import ZerorlError
from zerorl.extend.system import cache_folder, parse_json, read_text

TASK_LISTS = {"test": "test_all.json", "test_small": "test_small.json"}
MAX_TREE_CHARS = 100_000


class OsWorld:
    """A task is `DOMAIN/ID`. An action is Python, which only the virtual machine ever runs."""

    instructions = (
        "You use a desktop. An action is Python that calls pyautogui, or WAIT, or DONE once the task is carried out, "
        "or FAIL if it cannot be."
    )
    case_sensitive = True

    def __init__(self, folder: str, provider: str, machine: str | None = None, observe: str = "screenshot") -> None:
        if not find_spec("desktop_env"):
            raise ZerorlError("OSWorld is not installed. Run pip install desktop-env.")
        self.folder = Path(folder).expanduser() / "evaluation_examples"
        if not self.folder.is_dir():
            raise ZerorlError(f"{self.folder} is not there. Set osworld.folder to a checkout of xlang-ai/OSWorld.")
        self.provider, self.machine, self.observe = provider, machine, observe
        self.desktop: Any = None

    def tasks(self, split: str) -> list[str]:
        listed = _read(self.folder / TASK_LISTS[split]) if split in TASK_LISTS else {}
        return [f"{domain}/{name}" for domain, names in listed.items() for name in names]

    def reset(self, task: str) -> Observation:
        from desktop_env.desktop_env import DesktopEnv

        config = _read(self.folder / "examples" / f"{task}.json")
        self.desktop = self.desktop or DesktopEnv(
            provider_name=self.provider,
            path_to_vm=self.machine,
            action_space="pyautogui",
            cache_dir=str(cache_folder() / "osworld"),
            headless=True,
            require_a11y_tree=self.observe != "screenshot",
        )
        return self._show(self.desktop.reset(task_config=config), f"{config['instruction']}\n\n")

    def step(self, action: str) -> Observation:
        seen, _, done, _ = self.desktop.step(action)  # Its own reward is always 0.
        return self.out_of_turns() if done else self._show(seen)

    def out_of_turns(self) -> Observation:
        """OSWorld also scores the desktop of an agent that has run out of turns."""
        return Observation("", reward=float(self.desktop.evaluate()), done=True)

    def close(self) -> None:
        if self.desktop:
            self.desktop.close()
            self.desktop = None

    def _show(self, seen: dict[str, Any], heading: str = "") -> Observation:
        text = heading + (seen["accessibility_tree"] or "")[:MAX_TREE_CHARS]
        if self.observe != "text" and not seen["screenshot"]:
            raise ZerorlError("the virtual machine gave no screenshot")
        images = [] if self.observe == "text" else [seen["screenshot"]]
        return Observation(text.replace("<image>", "<image >").strip(), images=images)


def _read(file: Path) -> Any:
    return parse_json(read_text(file), file)
