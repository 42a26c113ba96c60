"""`engine=trl`: TRL's `GRPOTrainer` samples and updates. The prompts, stop rules, rewards and records stay ours."""

from zerorl.extend import Method, RunSpec, ZerorlError, registry


class TrlEngine(Method):
    provides = {"engine": {"trl": ".engine:take_steps"}}

    def check(self, spec: RunSpec) -> None:
        if spec.engine != "trl" or not spec.grpo_steps:
            return
        grpo, steps = spec.grpo, range(1, spec.grpo.steps + 1)
        refused = {
            "grpo.sampler": grpo.sampler,
            "grpo.collect": grpo.collect,
            f"grpo.optimizer={grpo.optimizer}": grpo.optimizer != "adamw",
            "grpo.refills": grpo.refills,
            f"grpo.advantage={grpo.advantage}": grpo.advantage not in ("normalized", "centered"),
            f"grpo.loss={grpo.loss}": grpo.loss != "ppo",
            "grpo.ratio=product": grpo.ratio == "product",
            "grpo.mask_truncated": grpo.mask_truncated,  # it takes a response that ends on a stop string for truncated
            "grpo.minibatches that do not divide grpo.prompts_per_step": grpo.prompts_per_step % grpo.minibatches,
            **{f"reward.{name}": name in spec.reward.weights for name in registry.names("reward")},
            "grpo.importance_cap": grpo.importance_cap,
            f"generator={spec.generator}": spec.generator != "local",
            "a budget": spec.budget.is_set,
            "processes": spec.processes > 1,
            "sharded": spec.sharded,
        }
        names = [name for name, is_set in refused.items() if is_set]
        for method in spec.methods:
            if "task" in method.provides:
                names.append(method.switch or method.name)
            if any(method.at_step(spec, step) != spec for step in steps):
                names.append(f"the settings that {method.name} changes from step to step")
        if names:
            raise ZerorlError(f"engine=trl cannot honour {', '.join(names)}. Change that, or set engine=zerorl.")


METHOD = TrlEngine()
