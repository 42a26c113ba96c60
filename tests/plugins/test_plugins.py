"""A user's loss, advantage, reward and environment: what each is given, and what happens when it is at fault."""

import asyncio
import re
from functools import partial

import pandas as pd
import pytest
import torch

import zerorl
from zerorl import ZerorlError, steps
from zerorl.envs import Observation
from zerorl.store.run_folder import RunFolder

from support.gradients import assert_close, gradient, made_episodes, nudge, spec_of
from support.harness import needs_methods, untimed, write_lines
from support.pages import Page
from support.policies import plain_logp
from support.rewards import rewards
from support.runs import SUMS, weights


def loss(inputs):
    zerorl.log_metric("surprise", -inputs.logp)
    return -inputs.advantages * inputs.logp


def zeros(group):
    return [0] * len(group)


def gradient_with(spec, changes, episodes=None):
    spec = zerorl.load_spec(spec, changes)
    trainer = steps.Grpo(steps.load_policy(spec), spec)
    nudge(trainer.policy.model)
    trainer.backward(trainer.terms(episodes or made_episodes(spec)))
    return gradient(trainer.policy.model)


def test_the_loop_over_public_functions_gives_the_weights_of_a_run(finished):
    spec, grpo = finished.spec, finished.spec.grpo
    policy = steps.load_policy(spec)
    task, trainer = steps.prepare_task(spec, None), steps.Grpo(policy, spec)
    for step in range(1, grpo.steps + 1):
        how = {
            "samples": grpo.samples_per_prompt,
            "max_new_tokens": spec.max_new_tokens,
            "temperature": grpo.temperature,
        }
        episodes = steps.rollout(policy, task.prompt, task.batch(spec, step), seed=steps.step_seed(0, step), **how)
        steps.assign_rewards(episodes, spec, step)
        steps.assign_advantages(episodes, grpo)
        trainer.update(episodes, step)
    assert torch.equal(torch.nn.utils.parameters_to_vector(policy.model.parameters()), weights(finished.path / "model"))


def test_reinforce_as_a_plug_in_trains_as_the_built_in_loss_does_and_its_metric_is_shown(tiny_spec, finished, tmp_path):
    run = zerorl.run(tiny_spec({"grpo.loss": loss}), tmp_path)
    start = weights(run.spec.model)
    assert_close(weights(tmp_path / "model") - start, weights(finished.path / "model") - start, 0.01)
    assert (run.metrics["custom/surprise"][1:] > 0).all()
    views = [zerorl.widgets.watch(run).html(), zerorl.widgets.compare(run).html()]
    assert all("surprise" in Page(html).text for html in [*views, (tmp_path / "report.html").read_text()])
    assert "def loss(inputs)" in (tmp_path / "plugins/test_plugins.loss.py").read_text()


@pytest.mark.parametrize("changes", [{}, {"grpo.loss": loss}])
def test_with_advantages_of_zero_no_weight_changes(tiny_spec, tmp_path, changes):
    run = zerorl.run(tiny_spec({"grpo.advantage": zeros} | changes), tmp_path)
    assert torch.equal(weights(tmp_path / "model"), weights(run.spec.model))


@pytest.mark.parametrize("rank", [0, 2])
def test_a_loss_that_reads_the_reference_and_the_entropy_equals_the_built_in_terms(guesser, rank):
    def regularised(inputs):
        gap = inputs.ref_logp - inputs.logp
        return loss(inputs) + 0.3 * (gap.exp() - gap - 1) - 0.1 * inputs.entropy

    spec = spec_of(guesser, {}, lora={"rank": rank})
    assert_close(
        gradient_with(spec, {"grpo.loss": regularised}), gradient_with(spec, {"grpo.kl": 0.3, "grpo.entropy": 0.1})
    )


def test_only_a_loss_that_says_so_skips_turns_and_nothing_unread_is_computed(tiny_spec):
    seen = []

    class Watching:
        def __call__(self, inputs):
            seen.append(len(inputs.lengths))
            torch.testing.assert_close(inputs.sampler_logp, inputs.old_logp, atol=1e-4, rtol=0)
            return loss(inputs)

    for Watching.skips_zero_advantage in (False, True):
        spec = tiny_spec({"grpo.loss": Watching})
        trainer = steps.Grpo(steps.load_policy(spec), spec)
        _, episodes = trainer.collect(steps.prepare_task(spec, None), 1)
        seen.clear()
        trainer.update(episodes)
        taught = sum(episode.turns[0].advantage != 0 for episode in episodes)
        assert 0 < taught < 32
        assert (sum(seen), trainer.reference) == (taught if Watching.skips_zero_advantage else 32, None)


def test_an_advantage_may_give_a_value_for_each_token(guesser):
    def last_token(group):
        return [torch.tensor([0.0] * (episode.tokens - 1) + [episode.reward]) for episode in group]

    spec = zerorl.load_spec(spec_of(guesser, {"temperature": 1}), {"grpo.advantage": last_token})
    episodes, policy = made_episodes(spec), steps.load_policy(spec)
    nudge(policy.model)
    gain = sum(e.reward * plain_logp(policy, e.turns[0])[-1, e.turns[0].ids[-1]] for e in episodes)
    (-gain / sum(episode.tokens for episode in episodes)).backward()
    assert_close(gradient_with(spec, {}, episodes), gradient(policy.model))


async def awaited(response, problem):
    await asyncio.sleep(0)
    return len(response)


async def awaited_batch(completions, **kwargs):
    return list(map(len, completions))


def scaled(response, problem, scale):
    return scale * len(response)


def closure(scale):
    return lambda response, problem: scale * len(response)


class Callable:
    def __call__(self, response, problem):
        return len(response)


@pytest.mark.parametrize(
    "reward",
    [
        lambda response, problem: len(response),
        partial(scaled, scale=1),
        closure(1),
        awaited,
        awaited_batch,
        Callable,
        Callable(),
        lambda episode: torch.tensor([len(episode.response)]),
        lambda group: [len(episode.response) for episode in group],
        lambda prompts, completions, ground_truth, **_: [
            len(c) * (g == "4") for c, g in zip(completions, ground_truth, strict=True)
        ],
        lambda completions, **_: [len(completion[0]["content"]) for completion in completions],
        [partial(scaled, scale=0.25), partial(scaled, scale=0.75)],
    ],
)
def test_a_reward_may_take_any_of_its_forms(reward):
    assert rewards(["4", "four"], {"reward.correct": 0, "reward.custom": reward}) == [1, 4]


def test_an_async_reward_is_called_concurrently_also_inside_a_running_loop():
    meeting = asyncio.Barrier(3)

    async def waits(response, problem):
        await asyncio.wait_for(meeting.wait(), 60)
        return 1

    async def as_in_a_notebook():
        return rewards(["1", "2", "3"], {"reward.custom": waits})

    assert asyncio.run(as_in_a_notebook()) == [1, 1, 1]


def test_trls_own_rewards_work_unchanged_and_their_none_means_not_applicable():
    from trl.rewards import accuracy_reward, get_soft_overlong_punishment, think_format_reward

    custom = {accuracy_reward: 1, think_format_reward: 10, get_soft_overlong_punishment(1, 1): 100}
    responses = [r"<think>Hm.</think> \boxed{4}", r"\boxed{5}"]
    assert rewards(responses, {"reward.correct": 0, "reward.custom": custom}) == [-89, -100]
    assert rewards(["4"], {"reward.custom": lambda completions: [None]}) == [1]
    assert rewards(["4"], {"reward.custom": lambda response, problem: None}) == [None]


def favourite(response, problem):
    zerorl.log_metric("asked", int(problem.extra["Lucky digit"]))
    return float(str(problem.extra["Lucky digit"]) in response)


@pytest.mark.parametrize("form", ["csv", "frame"])
def test_a_reward_reads_another_column_needs_no_gold_and_is_computed_on_evaluations(tiny_spec, tmp_path, form):
    table = pd.DataFrame({"question": [p.question for p in zerorl.load_problems("stories", 1)[:60]], "Lucky digit": 7})
    table.to_csv(tmp_path / "mine.csv", index=False)
    changes = {"data.source": table if form == "frame" else tmp_path / "mine.csv", "data.levels": None}
    changes |= {"reward.custom": favourite, "grpo.steps": 8, "grpo.learning_rate": 1e-2}
    with pytest.raises(ZerorlError, match=r"(?s)no answer column.*set reward\.correct=0"):
        zerorl.run(tiny_spec(changes), tmp_path / "run")
    run = zerorl.run(tiny_spec(changes | {"reward.correct": 0}), tmp_path / "run")
    assert run.metrics["eval/heldout/reward/test_plugins:favourite"].iloc[-1] == 1
    assert set(run.metrics["custom/asked"].dropna()) == set(run.metrics["eval/heldout/custom/asked"].dropna()) == {7}
    assert re.search(r"mean reward of .* went from [\d.]+ to 1 on 12 held-out problems, which have no gold", repr(run))
    assert "out of reach" not in Page((run.path / "report.html").read_text()).text.partition("Nothing was flagged")[0]
    (first, *_) = RunFolder(run.path).episodes(1, "train", "training")
    assert first.problem.extra == {"Lucky digit": 7 if form == "frame" else "7"}


def test_a_set_without_the_rewards_column_costs_only_its_rewards(tiny_spec, tmp_path, capsys):
    source = write_lines(tmp_path / "sums.jsonl", [row | {"Lucky digit": 3} for row in SUMS])
    changes = {"data.source": source, "data.levels": 3, "eval.sets": "heldout,riddles", "reward.custom": favourite}
    last = zerorl.run(tiny_spec(changes | {"grpo.steps": 1}), tmp_path / "run").metrics
    assert ("eval/heldout/reward" in last, "eval/riddles/reward" in last) == (True, False)
    assert "on riddles get no rewards. The reward test_plugins:favourite" in capsys.readouterr().err


class SecondTry:
    def __init__(self, problem):
        self.problem, self.tries = problem, 0

    def reset(self):
        return Observation(self.problem.question)

    def step(self, text):
        self.tries += 1
        zerorl.log_metric("try", self.tries)
        if zerorl.grade(text, self.problem.answer).correct:
            return Observation("Right.", reward=1 / self.tries, won=True)
        return Observation("Again.", reward=0, done=self.tries == 2)


@needs_methods
def test_a_two_turn_environment_continues_its_transcript_and_adds_its_rewards_to_a_custom_one(tiny_spec, tmp_path):
    changes = {"agent.env": SecondTry, "reward.custom": lambda episode: 10 * len(episode.turns), "grpo.steps": 2}
    run = zerorl.run(tiny_spec(changes), tmp_path)
    episodes = [episode for step in (1, 2) for episode in RunFolder(tmp_path).episodes(step, "train", "training")]
    assert {(len(e.turns), e.verdict.correct, e.reward) for e in episodes} >= {(1, True, 11), (2, False, 20)}
    assert all(e.reward == 10 * len(e.turns) + e.verdict.correct / len(e.turns) for e in episodes)
    first, second = next(episode.turns for episode in episodes if len(episode.turns) == 2)
    known = len(first.prompt_ids + first.ids)
    assert second.prompt_ids[:known] == first.prompt_ids + first.ids
    assert steps.load_policy(run.spec).tokenizer.decode(second.prompt_ids[known:]) == "\nAgain.\nAnswer:"
    assert 1 < run.metrics["custom/try"][1] < 2
    text = Page((tmp_path / "report.html").read_text()).text
    assert ("Again." in text, "malformed" in text.lower()) == (True, False)


def raises(*_):
    raise KeyError("oops")


class Raising(SecondTry):
    step = raises


class NotANumber(SecondTry):
    def step(self, text):
        return Observation("", reward=float("nan"))


@pytest.mark.parametrize(
    ("key", "plugin", "message"),
    [
        ("grpo.loss", raises, r"The loss test_plugins:raises\(inputs\) raised KeyError"),
        ("grpo.loss", lambda inputs: inputs.logp.mean(), r"The loss __main__:lambda_\w+ returned shape \[\]"),
        ("grpo.loss", lambda inputs: inputs.logp * float("nan"), "The loss .* returned NaN"),
        ("grpo.loss", lambda inputs: inputs.advantages, "The loss .* has no gradient"),
        ("grpo.advantage", raises, r"The advantage test_plugins:raises\(group\) raised KeyError"),
        ("grpo.advantage", lambda group: [1], "The advantage .* a list of 8 values"),
        ("grpo.advantage", lambda group: [float("nan")] * 8, "The advantage .* must be finite"),
        ("grpo.advantage", lambda group: [[1] * 9] * 8, "The advantage .* gave 9 values"),
        ("reward.custom", lambda response, problem: torch.ones(2), "The reward .* must return a finite number"),
        ("reward.custom", lambda response, problem: torch.ones(2).numpy(), "The reward .* must return a finite"),
        ("reward.custom", lambda response, problem: None, "The reward .* returned None"),
        ("reward.custom", lambda completions: [1], "The reward .* must return 64 numbers"),
        ("reward.custom", lambda completions, colour: [1], "The reward .* missing .* 'colour'"),
        pytest.param(
            "agent.env", Raising, "The environment test_plugins:Raising, in step, raised KeyError", marks=needs_methods
        ),
        pytest.param(
            "agent.env", NotANumber, "The environment test_plugins:NotANumber.* finite number", marks=needs_methods
        ),
    ],
)
def test_a_faulty_plug_in_is_named(tiny_spec, tmp_path, key, plugin, message):
    with pytest.raises(ZerorlError, match=message):
        zerorl.run(tiny_spec({key: plugin}), tmp_path)


def test_a_run_resumes_after_its_plug_in_failed_and_was_mended(tiny_spec, finished, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "import os\nfrom zerorl.train.losses import ppo\ndef loss(inputs):\n    {}\n    return ppo(inputs)\n"
    (tmp_path / "mended.py").write_text(
        code.format("assert not os.path.exists('run/episodes/00003-train-training.jsonl')")
    )
    spec = tiny_spec({"grpo.loss": "mended:loss"})
    with pytest.raises(ZerorlError, match="The loss mended:loss"):
        zerorl.run(spec, "run")
    (tmp_path / "mended.py").write_text(code.format("pass"))
    # This loss skips no turn, so it also measures the mismatch in steps where the built-in one computes nothing.
    expected = [{"train/sampler_mismatch": 0} | row if row["step"] else row for row in untimed(finished.path)]
    assert untimed(zerorl.run(spec, "run").path) == [pytest.approx(row, abs=1e-3) for row in expected]
    assert "Resuming after step 3" in capsys.readouterr().err
    assert "mended:loss failed, and was changed after step 3" in (tmp_path / "run/report.html").read_text()
    assert len(list(tmp_path.glob("run/plugins/*.py"))) == 2
