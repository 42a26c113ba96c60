"""Sample training rollouts from a vLLM server, and give it the policy's weights after each update.

The weights go through a safetensors file, which the server reloads in place. vLLM computes in its own way, so it is a
slightly different policy: the trainer logs the mismatch, and corrects for it with truncated importance weights.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import httpx
import torch
from safetensors.torch import save_file
from torch import Tensor

from zerorl.extend import RunSpec, Turn, ZerorlError, brief, derive
from zerorl.extend.running import Progress, Prompt, Sampling, extend_until_stop, response_text
from zerorl.extend.system import replacing
from zerorl.extend.training import TOLERANCE, LocalGenerator, Policy, adapters, full_disk_as_oserror, rounded
from zerorl.methods.vllm.server import ServerError, connect, serving

REQUESTS = 256  # This many are under way at once. Each is for all the samples of one prompt.
TIMEOUT = httpx.Timeout(None, connect=10)


class VllmGenerator(LocalGenerator):
    importance_cap = 2.0
    """The default of `grpo.importance_cap`."""

    def __init__(self, policy: Policy, client: httpx.Client, folder: Path, sleeps: bool) -> None:
        self.client, self.folder, self.sleeps = client, folder, sleeps
        self.is_asleep = False
        super().__init__(policy)

    @classmethod
    @contextmanager
    def from_spec(cls, spec: RunSpec, policy: Policy) -> Iterator[Self]:
        """With no `vllm.url`, a server is started on the policy's own device, and sleeps while the policy trains."""
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=spec.vllm.weights_folder))
            socket = None if spec.vllm.url else stack.enter_context(serving(policy, spec))
            client = connect(spec.vllm.url, socket, timeout=TIMEOUT)
            sleeps = bool(socket) and policy.hardware.device.type == "cuda"
            generator = cls(policy, stack.enter_context(client), Path(folder).absolute(), sleeps)
            generator.check(trains_head=not spec.freeze_embeddings and not spec.lora.rank)
            yield generator

    def sync(self, policy: Policy) -> None:
        """The weights are sent when they are next needed, so that a sleeping server sleeps through an evaluation."""
        super().sync(policy)
        self.is_stale = True

    def release(self) -> None:
        if self.sleeps and not self.is_asleep:
            self._post("/sleep?level=2")  # This drops its weights as well as its cache.
            self.is_asleep = self.is_stale = True

    @contextmanager
    def caching_prefixes(self, spare: int = 0) -> Iterator[None]:
        """vLLM always does."""
        yield

    def send_weights(self) -> None:
        if not self.is_stale:
            return
        with replacing(self.folder / "model.safetensors") as file, full_disk_as_oserror():
            save_file(_merged_weights(self.policy), file)
        if self.is_asleep:
            torch.cuda.empty_cache()
            self._post("/wake_up?tags=weights")
        self._post("/collective_rpc", method="reload_weights", kwargs={"weights_path": str(self.folder)})
        if self.is_asleep:
            self._post("/wake_up?tags=kv_cache")
        self._post("/reset_prefix_cache")
        self.is_asleep = self.is_stale = False

    def generate(
        self, prompts: Sequence[Sequence[int]], sampling: Sampling, stop_rules: Prompt, progress: Progress = None
    ) -> list[Turn]:
        if sampling.banned:
            raise ZerorlError("vLLM cannot ban a pattern. Set generator=local.")
        self.send_weights()
        seeds = sampling.seed if isinstance(sampling.seed, Sequence) else [sampling.seed] * len(prompts)
        keys = [(tuple(ids), seed) for ids, seed in zip(prompts, seeds, strict=True)]
        counts, found = Counter(keys), {}
        threads = ThreadPoolExecutor(REQUESTS)
        try:
            answers = threads.map(lambda key: self._complete(key[0], key[1], counts[key], sampling, stop_rules), counts)
            for key, choices in zip(counts, answers, strict=True):
                found[key] = iter([self._turn(key[0], choice, sampling, stop_rules) for choice in choices])
                if progress:
                    progress(len(choices))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return [next(found[key]) for key in keys]

    def check(self, trains_head: bool) -> None:
        """Make sure that the server takes new weights, and reports the probabilities that it draws with.

        For that, the head or else the last norm is halved for a moment, which is undone exactly.
        """
        policy, temperature = self.policy, 0.7
        last_norm = [weight for weight in policy.model.parameters() if weight.ndim == 1][-1]
        halved = (policy.model.get_output_embeddings().weight if trains_head else last_norm).data
        halved /= 2
        try:
            turns = self.generate([policy.probe_ids()] * 8, Sampling(8, temperature), Prompt("plain", "", "", (), ()))
            self.release()
            ours = torch.cat(policy.turn_logprobs(turns, temperature)).cpu()
        finally:
            halved *= 2
            self.sync(policy)
        gap = (ours - torch.tensor([logp for turn in turns for logp in turn.logprobs or ()])).abs().mean().item()
        if not gap < TOLERANCE[torch.bfloat16]:
            said = f"vLLM's log-probabilities differ from the model's by {gap:.2f} on average. "
            said += f"It must serve {policy.model.name_or_path}, with --logprobs-mode processed_logprobs."
            if trains_head and policy.model.config.tie_word_embeddings:
                said += "\nOn a CPU it does not reload a tied head: set freeze_embeddings=true."
            raise ZerorlError(said)

    def _complete(self, ids: tuple[int, ...], seed: int, count: int, sampling: Sampling, rules: Prompt) -> list[Any]:
        """Every setting is given, since the server would otherwise take it from the model's generation_config.json."""
        spare = range(self.policy.vocab_size, self.policy.model.get_output_embeddings().weight.shape[0])
        reply = self._post(
            "/v1/completions",
            prompt=ids,
            n=count,
            seed=derive(seed, ids) % 2**62,
            max_tokens=sampling.max_new_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            min_p=0,
            repetition_penalty=1,
            logit_bias=dict.fromkeys(spare, -100),
            stop=rules.stop,
            stop_token_ids=rules.end_ids,
            ignore_eos=True,
            skip_special_tokens=False,
            logprobs=0,
            return_token_ids=True,
        )
        return sorted(reply.json()["choices"], key=lambda choice: choice["index"])

    def _turn(self, prompt_ids: tuple[int, ...], choice: Any, sampling: Sampling, rules: Prompt) -> Turn:
        """vLLM gives no entropy. The mean surprise of the sampled tokens estimates it without bias."""
        turn = Turn(list(prompt_ids), [], "", "stop_string", 0.0)
        extend_until_stop(self.tokenizer, rules, turn, choice["token_ids"], sampling.max_new_tokens)
        turn.logprobs = [round(logp, 6) for logp in choice["logprobs"]["token_logprobs"][: len(turn.ids)]]
        turn.text, turn.entropy = response_text(self.tokenizer, rules, turn), -fmean(turn.logprobs)
        return turn

    def _post(self, path: str, **body: Any) -> httpx.Response:
        try:
            reply = self.client.post(path, json=body)
        except httpx.TransportError as error:
            raise ServerError(f"vLLM does not answer: {brief(error)}. The same command resumes the run.") from error
        if reply.status_code == 404:
            raise ZerorlError(f"The server has no {path}. It must be vLLM, started with VLLM_SERVER_DEV_MODE=1.")
        if not reply.is_success:
            raise ServerError(f"vLLM failed at {path} with status {reply.status_code}: {reply.text[:300]}")
        return reply


@torch.no_grad()
def _merged_weights(policy: Policy) -> dict[str, Tensor]:
    """Under their names in a checkpoint. Adapters are added in float32, so that the rounding keeps them on average."""
    weights = {}
    for name, weight in policy.model.named_parameters():
        if ".lora_" in name:
            continue
        name = name.replace(".base_layer", "")
        layer, merged = policy.model.get_submodule(name.rpartition(".")[0]), weight.float()
        if name.endswith(".weight") and isinstance(getattr(layer, "base_layer", layer), torch.nn.Linear):
            a, b = adapters.active_factors(layer)
            merged = merged + b.float() @ a.float() if len(a) else merged
        weights[name] = rounded(merged, policy.hardware.dtype).cpu()
    return weights
