"""Play games through a run's own task, with replies that a test has written."""

from importlib.util import find_spec

import psutil
import pytest

from zerorl.methods.agents.replies import write


def needs(*packages):
    missing = [package for package in packages if not find_spec(package)]
    return pytest.mark.skipif(bool(missing), reason=f"{', '.join(missing)} is not installed; .ci/run names the extras")


def play(task, problems, choose):
    """`choose` is given a trajectory, and returns its next action."""

    def act(live):
        return [task.written_turn(t.prompt_ids(), write("think", "so", choose(t))) for t in live]

    return [trajectory.episode() for trajectory in task.play(act, problems)]


def by_expert(game, task, most=12):
    seen = game.reset(task)
    for _ in range(most):
        if not seen.is_over:
            action = game.expert()[1]
            seen = game.step(action if getattr(game, "case_sensitive", False) else action.lower())
    return seen


def started_by(session, name=""):
    """A session's worker and its descendants, or those of them whose names hold `name`."""
    worker = psutil.Process(session.worker._pids[0])
    return [process for process in (worker, *worker.children(recursive=True)) if name in process.name()]


def are_gone(processes):
    try:
        return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)
    except psutil.NoSuchProcess:
        return False
