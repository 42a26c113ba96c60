"""What depends on the machine: the device, the precision, and batch sizes."""

import platform
from dataclasses import dataclass
from typing import Any

import torch

from zerorl.errors import ZerorlError
from zerorl.model import kernels
from zerorl.model.cpu import share_cores

CPU_CACHE_BYTES = 3 * 2**30
"""The keys and values of one batch of samples on a CPU. 8 rows may take more, up to 65,536 tokens in float32."""
WIDE = 128


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """The precision of the arithmetic. Trained weights stay in float32, where an update of 1e-6 is not rounded away."""

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> torch.autocast:
        if self.device.type == "cpu":
            share_cores()
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else platform.machine()
        return {"device": self.device.type, "name": name, "dtype": self.precision, "threads": torch.get_num_threads()}

    @property
    def captures_graphs(self) -> bool:
        """Whether sampling may replay its steps as CUDA graphs, which needs the kernels' fixed shapes."""
        return kernels.run_on(self.device)

    @property
    def head_logits(self) -> int:
        """The logits that training holds at once. With Qwen's vocabulary, that is 3,533 tokens or 441."""
        return 2**29 if kernels.run_on(self.device) else 2**26

    @property
    def block_tokens(self) -> int:
        """Short branches share an attention mask up to this size. A GPU would rather waste work than launch kernels."""
        return 128 if self.device.type == "cpu" else 1024

    @property
    def repacks(self) -> bool:
        """Whether sampling lays the weights out once for multiplying, which would otherwise happen for every token."""
        x86 = platform.machine().lower() in ("x86_64", "amd64") and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        return x86 and self.device.type == "cpu" and (self.dtype == torch.float32 or cpu_multiplies_bfloat16())

    @property
    def has_matmul_kernel(self) -> bool:
        """Whether sampling multiplies with our own kernel. oneDNN's is kept for AMX units, which ours does not use."""
        is_bfloat16 = self.repacks and self.dtype == torch.bfloat16
        return is_bfloat16 and torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()

    def batch_tokens(self, asked: int | None = None, max_new_tokens: int = 0) -> int:
        """A CPU multiplies 500 rows a third faster than 250, so a pass holds several responses."""
        if self.device.type == "cuda":  # A large GPU needs large passes, or it waits for its launches.
            return asked or 4096 * min(4, max(1, torch.cuda.mem_get_info(self.device)[1] // (18 * 2**30)))
        if self.device.type != "cpu":
            return asked or 4096
        # In bfloat16 each pass casts all the weights, so it is at least twice as large.
        return asked or min(max(512 * 4 // self.dtype.itemsize, 5 * max_new_tokens), 1280)

    def recomputes(self, max_new_tokens: int) -> bool:
        """Whether to checkpoint gradients. On a CPU with short responses memory is ample and time is not."""
        return self.device.type != "cpu" or max_new_tokens > 512

    def layers_kept(self, config: Any, tokens: int) -> int:
        """How many layers keep their activations under checkpointing: as many as half a GPU's free memory holds."""
        if self.device.type != "cuda":
            return 0
        return self.free_memory() // 2 // (self.dtype.itemsize * activation_values(config) * tokens)

    def sampling_rows(self, config: Any, length: int) -> int:
        """How many sequences of `length` tokens to decode at once."""
        if self.device.type != "cuda":
            tokens = min(2**16, CPU_CACHE_BYTES // (4 * cache_values(config)))
            return max(1, min(8, 2**16 // length), min(128, tokens // length)) * 4 // self.dtype.itemsize
        row_bytes = self.dtype.itemsize * cache_values(config) * length + 24 * config.vocab_size
        return max(1, min(1024, self.free_memory() // 2 // row_bytes))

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
    """By default, bfloat16 where the processor multiplies it natively. Emulated, it is many times slower than float32.

    `width` is the model's. On a CPU, a narrow model's matrices are too small to gain anything.
    """
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    chosen = torch.device(device)
    if chosen.type == "cuda" and (chosen.index or 0) < torch.cuda.device_count():
        # With an explicit mask, cuDNN's attention gives NaN gradients on Qwen2.5 (pytorch#196678). It also plans anew
        # for each shape, and so for every decoded token.
        torch.backends.cuda.enable_cudnn_sdp(False)
        is_native = torch.cuda.get_device_capability(chosen)[0] >= 8
    elif chosen.type == "cpu" or (chosen.type == "mps" and torch.backends.mps.is_available()):
        is_native = chosen.type == "cpu" and width >= WIDE and cpu_multiplies_bfloat16()
    else:
        raise ZerorlError(f"This machine has no device '{device}'. Set device=auto.")
    is_bfloat16 = precision == "bfloat16" or (precision == "auto" and is_native)
    return Hardware(chosen, torch.bfloat16 if is_bfloat16 else torch.float32)


def cpu_multiplies_bfloat16() -> bool:
    """Intel's AMX units do, and so do AMD's cores since Zen 4, where AVX-512 has bfloat16 instructions.

    The operating system has to enable AMX, which `_init_amx` asks for. Intel's AVX-512 alone gains nothing.
    """
    if not torch.backends.mkldnn.is_available():
        return False
    return torch.cpu._init_amx() if torch.cpu._is_amx_tile_supported() else torch.cpu._is_avx512_bf16_supported()
