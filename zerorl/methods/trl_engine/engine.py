"""Take a run's GRPO steps with TRL's trainer."""

import math
import tempfile
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from zerorl.extend import DivergedError, RunSpec, Turn, step_seed
from zerorl.extend.running import Prompt, assign_rewards, build, graded, response_text, stop_reason
from zerorl.extend.training import GrpoStage, Policy, assign_advantages, configure, learning_rate

LOSSES = {"token": "dapo", "sequence": "grpo", "fixed": "dr_grpo"}
METRICS = {"loss": "loss", "grad_norm": "grad_norm", "kl": "kl", "clipped": "clip_ratio/region_mean"}


def trl_config(spec: RunSpec, policy: Policy, prompt: Prompt, longest_prompt: int, steps: int, out: str) -> GRPOConfig:
    grpo = spec.grpo
    update = grpo.prompts_per_step * grpo.samples_per_prompt // grpo.minibatches
    tokens = longest_prompt + spec.max_new_tokens
    spare = list(range(policy.vocab_size, policy.model.get_output_embeddings().weight.shape[0]))
    return configure(
        GRPOConfig,
        policy,
        build.trainer_settings(spec),
        out,
        update,
        tokens,
        max_steps=steps * grpo.minibatches * grpo.epochs,
        generation_batch_size=grpo.minibatches * update,
        num_iterations=grpo.epochs,
        num_generations=grpo.samples_per_prompt,
        max_completion_length=spec.max_new_tokens,
        temperature=grpo.temperature,
        top_p=grpo.top_p,
        top_k=grpo.top_k,
        # `generate` takes no stop strings here. A response that goes past one is cut afterwards.
        generation_kwargs={"eos_token_id": prompt.stop_ids(policy.tokenizer), "suppress_tokens": spare or None},
        loss_type=LOSSES[grpo.average],
        scale_rewards="group" if grpo.advantage == "normalized" else "none",
        importance_sampling_level=grpo.ratio,
        epsilon=grpo.clip_low,
        epsilon_high=grpo.clip_high,
        beta=grpo.kl,
        use_bias_correction_kl=False,
        entropy_coef=grpo.entropy,
        max_grad_norm=grpo.max_grad_norm,
        shuffle_dataset=False,
        disable_dropout=True,
    )


def take_steps(stage: GrpoStage, steps: range) -> None:
    """TRL is given our learner's policy and optimiser, so that a checkpoint is the same."""
    spec, task, ours, first = stage.spec, stage.experiment.task, stage.learner, steps[0]
    policy, prompt, grpo = ours.policy, task.prompt, spec.grpo
    batches = {step: task.batch(spec, step) for step in steps}
    updates = grpo.minibatches * grpo.epochs
    questions = [problem.question for problems in batches.values() for problem in problems]
    encoded = dict(zip(questions, prompt.encode(policy.tokenizer, questions), strict=True))

    class Trainer(GRPOTrainer):
        def _tokenize_prompts(self, prompts: list[str]) -> Any:
            return [encoded[question] for question in prompts], None, {}

        def _generate_single_turn(self, *arguments: Any, **options: Any) -> Any:
            torch.manual_seed(step_seed(spec.seed, first + self.state.global_step // updates))
            ids, *per_token = super()._generate_single_turn(*arguments, **options)
            ends = [_length(policy, prompt, response, spec.max_new_tokens) for response in ids]
            return tuple(rows and [row[:n] for row, n in zip(rows, ends, strict=True)] for rows in (ids, *per_token))

    def reward(prompts: list[str], completion_ids: list[list[int]], trainer_state: Any, **_: Any) -> list[Any]:
        step, episodes = first + trainer_state.global_step // updates, []
        for i, (question, ids) in enumerate(zip(prompts, completion_ids, strict=True)):
            turn = Turn(
                encoded[question], ids, "", stop_reason(policy.tokenizer, prompt, ids, len(ids)) or "length", 0.0
            )
            turn.text, group = response_text(policy.tokenizer, prompt, turn), i // grpo.samples_per_prompt
            episodes.append(graded(batches[step][group], group, turn, prompt))
        _measure_entropy(policy, [episode.turns[0] for episode in episodes], grpo.temperature)
        assign_rewards(episodes, spec, step, prompt=prompt)
        assign_advantages(episodes, grpo)
        stage.after_rollout(episodes)
        return [episode.reward for episode in episodes]

    class Steps(TrainerCallback):
        def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            is_finite = all(weight.grad is None or weight.grad.isfinite().all() for weight in ours.weights)
            if not is_finite and not args.fp16:  # In float16, GradScaler skips such a step.
                raise DivergedError("The loss or its gradient is not finite")
            ours.changed = True
            ours.optimizer.param_groups[0]["lr"] = learning_rate(grpo, first + state.global_step // updates)

        def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if "loss" in state.log_history[-1] and state.global_step % updates == 0:
                step, logs = first + state.global_step // updates - 1, state.log_history[-updates:]
                stats = {key: fmean(log[name] for log in logs) for key, name in METRICS.items() if name in logs[0]}
                stats = {key: value for key, value in stats.items() if math.isfinite(value)}
                stats["learning_rate"] = learning_rate(grpo, step)
                policy.model.eval()
                stage.after_update({f"train/{key}": value for key, value in stats.items()})

    with tempfile.TemporaryDirectory() as scratch:
        trainer = Trainer(
            policy.adapter or policy.model,
            reward,
            trl_config(spec, policy, prompt, max(map(len, encoded.values())), len(batches), scratch),
            Dataset.from_dict({"prompt": questions}),
            processing_class=policy.tokenizer,
            callbacks=[Steps()],
            optimizers=(ours.optimizer, torch.optim.lr_scheduler.LambdaLR(ours.optimizer, lambda _: 1)),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def _length(policy: Policy, prompt: Prompt, ids: list[int], limit: int) -> int:
    return next((n for n in range(1, len(ids)) if stop_reason(policy.tokenizer, prompt, ids[:n], limit)), len(ids))


@torch.no_grad()
def _measure_entropy(policy: Policy, turns: list[Turn], temperature: float) -> None:
    """TRL keeps only the batch's mean."""
    for pack in policy.pack(turns):
        entropy: Any = policy.logprobs(pack, temperature, entropy=True)[1]
        for i, own in zip(pack.turns, entropy.split([len(turns[i].ids) for i in pack.turns]), strict=True):
            turns[i].entropy = own.mean().item()
