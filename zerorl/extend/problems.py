"""Read and filter problems, and find the answer in a response."""

from zerorl.grading.extract import extract
from zerorl.grading.gold import MAX_ANSWER
from zerorl.grading.marks import boxes, tags
from zerorl.grading.own_text import own_text
from zerorl.grading.votes import Poll
from zerorl.problems import countdown
from zerorl.problems.cells import structured
from zerorl.problems.conversations import is_conversation, read_message
from zerorl.problems.drafts import Draft, working
from zerorl.problems.filters import apart_from, limited
from zerorl.problems.funnel import Problems, Stage
from zerorl.problems.samplers import Shuffle
from zerorl.problems.sources import hub_rows, read_source, set_name
from zerorl.problems.tables import read_rows
