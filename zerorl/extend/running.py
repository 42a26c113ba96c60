"""Tasks, generators, the episode loop and the run folder. None of it needs torch."""

from zerorl.analysis.metrics import training_metrics
from zerorl.analysis.wording import phrases
from zerorl.experiment import build
from zerorl.experiment.evaluation import Evaluation
from zerorl.experiment.identity import episodes_key, problems_digest
from zerorl.experiment.preparation import prepare_problems
from zerorl.experiment.problem_sets import load_problem_sets, with_levels
from zerorl.extend.writer import Writer
from zerorl.inference.generator import (
    Generator,
    Progress,
    Sampling,
    decode,
    encode_text,
    extend_until_stop,
    response_text,
    stop_reason,
)
from zerorl.inference.rollout import Actor, Trajectory, graded, play
from zerorl.inference.task import Task
from zerorl.inference.transcript import Transcript
from zerorl.model.pretrained import Pretrained, load_config, load_tokenizer, loading
from zerorl.model.prompt import SLOT, STYLES, Prompt, build_prompt, write_response
from zerorl.rewards.scoring import assign_rewards
from zerorl.spec.loading import Overrides, pairs
from zerorl.spec.run import DEFAULTS
from zerorl.store.episodes import read_episodes, write_episodes
from zerorl.store.run_folder import Metrics, RunFolder
from zerorl.study.executors import Ended, thread_limits, visible_gpus
from zerorl.study.job import Job, JobRunner
from zerorl.system.bubblewrap import run_python
