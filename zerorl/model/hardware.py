"""What depends on the machine: the device, the precision, and batch sizes."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from zerorl.model import kernels
from zerorl.model.cpu import reuse_memory, share_cores
from zerorl.model.devices import find_device

CPU_CACHE_BYTES = 3 * 2**30
"""The keys and values of one batch of samples on a CPU. 8 rows may take more, up to 65,536 tokens in float32."""
WIDE = 128


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """The precision of the arithmetic. Trained weights stay in float32, where an update of 1e-6 is not rounded away."""

    @property
    def kind(self) -> str:
        """cpu, cuda or mps. Every choice of a size goes by this, so that a rehearsal can stand in for a GPU."""
        return self.device.type

    @property
    def has_triton_kernels(self) -> bool:
        return kernels.run_on(self.device)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> torch.autocast:
        if self.device.type == "cpu":
            share_cores()
        is_mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if is_mixed else None, enabled=is_mixed)

    def tidy_memory(self) -> None:
        """Call this once a step."""
        if self.kind == "cpu":
            reuse_memory()
        elif self.kind == "mps":  # It keeps a compiled graph for every shape that it has met.
            torch.mps.empty_cache()

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else platform.machine()
        return {"device": self.device.type, "name": name, "dtype": self.precision, "threads": torch.get_num_threads()}

    @property
    def captures_graphs(self) -> bool:
        """Whether sampling may replay its steps as CUDA graphs, which needs the kernels' fixed shapes."""
        return kernels.run_on(self.device)

    @property
    def fuses_training(self) -> bool:
        """Whether there are kernels for it. A CPU's do not read float16."""
        return self.has_triton_kernels or (self.kind == "cpu" and self.dtype != torch.float16)

    @property
    def head_logits(self) -> int:
        """The logits that training holds at once. With their gradient, the kernels' take half the free memory."""
        return max(2**28, self.free_memory() // 8) if self.has_triton_kernels else 2**26

    @property
    def block_tokens(self) -> int:
        """Short branches share an attention mask up to this size. A GPU would rather waste work than launch kernels."""
        return 128 if self.kind == "cpu" else 1024

    @property
    def repacks(self) -> bool:
        """Whether sampling lays the weights out once for multiplying, which would otherwise happen for every token."""
        x86 = platform.machine().lower() in ("x86_64", "amd64") and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        is_native = self.dtype == torch.float32 or (self.dtype == torch.bfloat16 and cpu_multiplies_bfloat16())
        return x86 and self.kind == "cpu" and is_native

    @property
    def has_matmul_kernel(self) -> bool:
        """Whether sampling multiplies with our own kernel. oneDNN's is kept for AMX units, which ours does not use."""
        is_bfloat16 = self.repacks and self.dtype == torch.bfloat16
        return is_bfloat16 and torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()

    def batch_tokens(self, asked: int | None = None, max_new_tokens: int = 0) -> int:
        """A CPU multiplies 500 rows a third faster than 250, so a pass holds several responses."""
        if self.kind == "cuda":  # A large GPU needs large passes, or it waits for its launches.
            return asked or 4096 * min(4, max(1, self.total_memory() // (18 * 2**30)))
        if self.kind != "cpu":
            return asked or 4096
        # In bfloat16 each pass casts all the weights, so it is at least twice as large.
        return asked or min(max(512 * 4 // self.dtype.itemsize, 5 * max_new_tokens), 1280)

    def training_tokens(self, config: Any, asked: int | None, max_new_tokens: int) -> int:
        """A GPU finishes a small model's pass before the host has launched it, so that pass grows while it fits."""
        usual = self.batch_tokens(asked, max_new_tokens)
        if asked or not self.has_triton_kernels:
            return usual
        token_bytes = self.dtype.itemsize * activation_values(config) * config.num_hidden_layers
        return max(usual, min(2 * usual, int(0.4 * self.total_memory()) // token_bytes // 4096 * 4096))

    def recomputes(self, max_new_tokens: int) -> bool:
        """Whether to checkpoint gradients. On a CPU with short responses memory is ample and time is not."""
        return self.kind != "cpu" or max_new_tokens > 512

    def layers_kept(self, config: Any, tokens: int) -> int:
        """How many layers keep their activations under checkpointing: as many as half a GPU's free memory holds."""
        if self.kind != "cuda":
            return 0
        return self.free_memory() // 2 // (self.dtype.itemsize * activation_values(config) * tokens)

    def sampling_rows(self, config: Any, length: int, refills: bool = True) -> int:
        """How many sequences of `length` tokens to decode at once. A batch that no new row joins begins larger."""
        if self.kind != "cuda":
            tokens = min(2**16, CPU_CACHE_BYTES // (4 * cache_values(config)))
            most = 128 if refills else 512
            return max(1, min(8, 2**16 // length), min(most, tokens // length)) * 4 // self.dtype.itemsize
        row_bytes = self.dtype.itemsize * cache_values(config) * length + 24 * config.vocab_size
        return max(1, min(1024, self.free_memory() // 2 // row_bytes))

    def total_memory(self) -> int:
        if self.kind == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        return torch.mps.recommended_max_memory() if self.kind == "mps" else host_memory()

    def free_memory(self) -> int:
        """Of a CUDA GPU, in bytes, with what torch has set aside but is not using."""
        unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + unused


def activation_values(config: Any) -> int:
    """About how many values one layer keeps for the backward pass, for each token."""
    return 12 * config.hidden_size + 4 * (getattr(config, "intermediate_size", None) or 4 * config.hidden_size)


def cache_values(config: Any) -> int:
    """Keys and values kept for each token."""
    heads = getattr(config, "num_attention_heads", 1)
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return 2 * config.num_hidden_layers * (getattr(config, "num_key_value_heads", None) or heads) * width


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(
        sign in str(error) for sign in ("out of memory", "can't allocate memory")
    )


def choose_hardware(device: str = "auto", precision: str = "auto", width: int = WIDE) -> Hardware:
    """By default, 16 bits where the processor multiplies them natively. Emulated, they are far slower than float32.

    `width` is the model's. On a CPU, a narrow model's matrices are too small to gain anything.
    """
    chosen, usual = find_device(device), "float32"
    if chosen.type == "cuda":
        # With an explicit mask, cuDNN's attention gives NaN gradients on Qwen2.5 (pytorch#196678). It also plans anew
        # for each shape, and so for every decoded token.
        torch.backends.cuda.enable_cudnn_sdp(False)
        usual = cuda_precision(torch.cuda.get_device_capability(chosen)[0])
    elif chosen.type == "cpu" and width >= WIDE and cpu_multiplies_bfloat16():
        usual = "bfloat16"
    return Hardware(chosen, getattr(torch, usual if precision == "auto" else precision))


def cuda_precision(generation: int) -> str:
    """By the major compute capability. Tensor cores came with 7, as in a T4, and have had bfloat16 since 8."""
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"


def host_memory() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container's limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def cpu_multiplies_bfloat16() -> bool:
    """Intel's AMX units do, and so do AMD's cores since Zen 4, where AVX-512 has bfloat16 instructions.

    The operating system has to enable AMX, which `_init_amx` asks for. Intel's AVX-512 alone gains nothing.
    """
    if not torch.backends.mkldnn.is_available():
        return False
    return torch.cpu._init_amx() if torch.cpu._is_amx_tile_supported() else torch.cpu._is_avx512_bf16_supported()
