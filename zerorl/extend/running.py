"""The parts of a run that a method's task or stage is built from. Importing this loads torch."""

from zerorl.algorithms.checkpoint import load_checkpoint, save_checkpoint
from zerorl.analysis.metrics import training_metrics
from zerorl.errors import DivergedError
from zerorl.generate.generator import Generator, Sampling, encode_text
from zerorl.generate.rollout import Trajectory, play
from zerorl.generate.task import Task
from zerorl.generate.writer import Writer
from zerorl.policy.model import Policy
from zerorl.policy.pretrained import load_config, load_prompt, with_config
from zerorl.problems.funnel import Problems
from zerorl.problems.tables import read_rows
from zerorl.spec.run import RunSpec
from zerorl.system.bubblewrap import run_python
from zerorl.system.files import read_lines, write_lines
from zerorl.system.progress import say

__all__ = [
    "DivergedError",
    "Generator",
    "Policy",
    "Problems",
    "RunSpec",
    "Sampling",
    "Task",
    "Trajectory",
    "Writer",
    "encode_text",
    "load_checkpoint",
    "load_config",
    "load_prompt",
    "play",
    "read_lines",
    "read_rows",
    "run_python",
    "save_checkpoint",
    "say",
    "training_metrics",
    "with_config",
    "write_lines",
]
