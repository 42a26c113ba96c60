"""Files, locks, processes, the sandbox, images and progress. This is quick to import."""

from zerorl.grading.workers import ENVIRONMENT, STALLED_SECONDS
from zerorl.plugins.loading import blaming, find_plugin
from zerorl.plugins.metrics import add_sums, collecting_metrics
from zerorl.system.adapter_folders import base_of, is_adapter, plain_lora
from zerorl.system.bubblewrap import REQUIREMENTS, WALL_FACTOR, run_python, sandboxed
from zerorl.system.digests import model_digest, text_digest
from zerorl.system.files import (
    cache_folder,
    link,
    read_json,
    read_lines,
    remove,
    replacing,
    write_json,
    write_lines,
    write_text,
)
from zerorl.system.images import NAME_DIGITS, REFERENCE, open_image, with_images
from zerorl.system.interrupts import brief_interrupt
from zerorl.system.locks import exclusive
from zerorl.system.progress import bar, say, show_step
from zerorl.system.redaction import SECRET_NAME, holds_key, redact
from zerorl.system.text import check_count, parse_json, read_text
from zerorl.system.workers import Worker, WorkerDiedError, exit_with_parent
