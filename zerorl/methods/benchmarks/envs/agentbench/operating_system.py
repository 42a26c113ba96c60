"""AgentBench's OS tasks: answer a question about a Linux system, or change that system, in bash."""

import re
from pathlib import Path
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import ZerorlError
from zerorl.extend.system import parse_json, read_text
from zerorl.methods.benchmarks.envs.agentbench import data_folder, final_answer, is_task, shortened
from zerorl.methods.benchmarks.envs.agentbench.machine import MAX_COMMAND_CHARS, Machine

FILES = {"train": "dev.json", "test": "[1-7]/*.json"}
_INTERPRETERS = {"bash": ["bash", "-c"], "python": ["python3", "-c"]}


class OperatingSystem:
    """A task is `GROUP/FILE/NUMBER`. The group is AgentBench's folder, and the number counts from 0."""

    instructions = (
        "You work in bash on a Linux system. An action is a command, which must not wait for input. End with the "
        "action answer VALUE, giving the value alone or, if you were asked for a change, with answer done."
    )
    case_sensitive = True

    def __init__(self, folder: str) -> None:
        self.folder = data_folder(folder, "os_interaction")
        self.machine: Machine | None = None

    def tasks(self, split: str) -> list[str]:
        files = sorted((self.folder / "data").glob(FILES[split])) if split in FILES else []
        group = {file: "dev" if split == "train" else file.parent.name for file in files}
        return [f"{group[file]}/{file.stem}/{number}" for file in files for number in range(len(_entries(file)))]

    def reset(self, task: str) -> Observation:
        self.close()
        self.group, stem, number = task.split("/")
        file = self.folder / "data" / ("dev.json" if self.group == "dev" else f"{self.group}/{stem}.json")
        self.entry, self.machine = _entries(file)[int(number)], Machine()
        self.output: str | None = None
        create = self.entry.get("create", {})
        for script in _listed(create["init"]) if "init" in create else ():
            if self._run(script)[0] != 0:
                raise ZerorlError("the task's setup does not work in the sandbox")
        if self.entry.get("start"):
            self.machine.run(self._source(self.entry["start"]))
        return Observation(self.entry["description"])

    def step(self, action: str) -> Observation:
        assert self.machine
        if len(action) > MAX_COMMAND_CHARS:
            return Observation(f"An action may have {MAX_COMMAND_CHARS:,} characters at most.", accepted=False)
        if (answer := final_answer(action)) is not None:
            won = self._is_right(answer)
            return Observation("", won=won, lost=not won)
        status, self.output = self.machine.run(action)
        late = "\n[Stopped at the time limit. The shell was started anew.]" if status is None else ""
        return Observation((shortened(self.output.rstrip()) + late).strip() or "There is no output.")

    def expert(self) -> tuple[str, str]:
        """It runs the published example, and answers with what that prints. It gives up where there is no example."""
        example = self.entry["evaluation"].get("example") or self.entry.get("example")
        if example and self.output is None:
            return "one command does it", f"({self._source(example)}\n) 2>/dev/null"
        return "that is all", f"answer {(self.output or '').strip() or 'done'}"

    def close(self) -> None:
        if self.machine:
            self.machine.close()
            self.machine = None

    def _is_right(self, answer: str) -> bool:
        """Each check gets the answer and the outputs of the checks before it. A null stands for the example."""
        evaluation = self.entry["evaluation"]
        if "match" in evaluation:
            match = evaluation["match"] if isinstance(evaluation["match"], dict) else {"answer": evaluation["match"]}
            return answer == match["answer"] if "answer" in match else bool(re.search(match["regex"], answer))
        arguments = [answer]
        for script in _listed(evaluation["check"]):
            status, output = self._run(script or evaluation["example"], *arguments)
            # An example's `find /` fails here on the folders that only the host's root may read. Its output stands.
            if status != 0 and not (script is None and status and output):
                return False
            arguments.append(output)
        return True

    def _run(self, script: Any, *arguments: str) -> tuple[int | None, str]:
        assert self.machine
        language = script.get("language", "bash") if isinstance(script, dict) else "bash"
        if language not in _INTERPRETERS:
            raise ZerorlError(f"the task has a script in {language}, and only bash and python are run")
        name = ["--"] if language == "bash" else []  # The first argument of bash -c is $0.
        return self.machine.run([*_INTERPRETERS[language], self._source(script), *name, *arguments])

    def _source(self, script: Any) -> str:
        if isinstance(script, str):
            return script
        return read_text(self.folder / "scripts" / self.group / script["file"]) if "file" in script else script["code"]


def _entries(file: Path) -> list[dict[str, Any]]:
    entries = _listed(parse_json(read_text(file), file))
    if not all(is_task(entry, "evaluation") for entry in entries):
        raise ZerorlError(f"{file} is not a list of AgentBench's OS tasks.")
    return entries


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
