"""The policy, the `Learner`, losses, advantages and TRL's trainers. Importing this loads torch."""

from zerorl.experiment.grpo_stage import GrpoStage
from zerorl.experiment.memory_plan import least_memory
from zerorl.inference.local import LocalGenerator
from zerorl.model import adapters
from zerorl.model.hardware import choose_hardware
from zerorl.model.policy import TOLERANCE, Policy
from zerorl.model.rounding import rounded
from zerorl.model.saving import full_disk_as_oserror
from zerorl.train.advantages import LearnedAdvantage, assign_advantages, group_relative
from zerorl.train.checkpoint import DamagedCheckpointError
from zerorl.train.learner import Learner
from zerorl.train.losses import LossInputs, clipped_loss, probability_ratio
from zerorl.train.optimizers import Combined
from zerorl.train.schedule import learning_rate
from zerorl.train.trl_trainer import IGNORE_INDEX, IN_ORDER, configure, sequences, train
