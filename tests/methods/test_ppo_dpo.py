import re

import pytest
import torch

import zerorl
from zerorl import steps
from zerorl.errors import ZerorlError
from zerorl.inference.generator import Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.methods.dpo.trainer import train_on_pairs
from zerorl.methods.ppo.critic import gae, token_rewards
from zerorl.records import Episode, Move, Turn, groups
from zerorl.store.run_folder import RunFolder
from zerorl.train.trl_trainer import sequences

from support.harness import untimed, write_lines
from support.policies import plain_logp

PPO = {"grpo.advantage": "gae"}
DPO = {"stages": "dpo", "dpo.steps": 4, "dpo.pairs_per_step": 4, "dpo.learning_rate": 1e-3}


@pytest.mark.parametrize(("decay", "expected"), [(0, [0.3, -0.1, 0.6]), (0.5, [0.4, 0.2, 0.6]), (1, [0.8, 0.5, 0.6])])
def test_gae_on_paper(decay, expected):
    assert gae(torch.tensor([0, 0, 1.0]), torch.tensor([0.2, 0.5, 0.4]), decay).tolist() == pytest.approx(expected)


def test_a_win_is_rewarded_on_the_last_token_and_a_penalty_on_its_own_turn():
    turns = [Turn([], [1, 2], "", "length", 0, move=Move("", 0, None, "", None, reward=r)) for r in (9.9, 10)]
    assert token_rewards(Episode(None, 0, turns, None, reward=10)).tolist() == pytest.approx([0, -0.1, 0, 10])


def test_ppo_pushes_each_token_by_its_own_advantage_and_its_head_learns_the_reward(tiny_spec):
    spec = tiny_spec(PPO | {"grpo.learning_rate": 1e-9, "grpo.prompts_per_step": 16, "grpo.temperature": 1})
    policy = steps.load_policy(spec)
    trainer, task = steps.Grpo(policy, spec), steps.prepare_task(spec, None)
    _, episodes = trainer.collect(task, 1)
    stats = [trainer.update(episodes) for _ in range(15)]
    assert stats[0]["train/value"] == 0
    assert stats[-1]["train/value"] == pytest.approx(sum(e.reward for e in episodes) / len(episodes), abs=0.04)

    turns = [episode.turns[0] for episode in episodes]
    trainer.backward(trainer.terms(episodes))
    ours = torch.cat([weight.grad.flatten() for weight in trainer.learner.weights])
    policy.model.zero_grad()
    advantages = torch.tensor([a for turn in turns for a in turn.token_advantages])
    assert (advantages.mean().item(), advantages.std().item()) == pytest.approx((0, 1), abs=0.01)
    logp = torch.cat([plain_logp(policy, turn)[range(len(turn.ids)), turn.ids] for turn in turns])
    (-(logp * advantages).mean()).backward()
    assert torch.allclose(ours, torch.cat([weight.grad.flatten() for weight in trainer.learner.weights]), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        PPO | {"grpo.steps": 12, "grpo.prompts_per_step": 48, "grpo.samples_per_prompt": 1, "grpo.learning_rate": 1e-2},
        DPO | {"dpo.steps": 12, "dpo.learning_rate": 3e-3, "dpo.beta": 0.5},
    ],
    ids=["PPO", "DPO"],
)
def test_it_learns(tiny_spec, tmp_path, changes, request):
    rows = [p.as_row() | {"answer": "7", "solution": None} for p in zerorl.load_problems("stories", 1)[:200]]
    changes = changes | {"data.source": write_lines(tmp_path / "sevens.jsonl", rows), "eval.samples": 8}
    run = zerorl.run(tiny_spec(changes | {"freeze_embeddings": False, "eval.every": 99}), tmp_path / "run")
    # DPO only ranks the right answer above the wrong ones. It may move probability to text that is neither.
    sampled = run.episodes.query("mode == 'sampled'")
    answered = sampled[sampled.response.str.contains(r"\d")].groupby("step").correct
    before, after = answered.mean()
    assert answered.size().min() > 10
    assert before < 0.3 < 0.6 < after
    assert f"12 {request.node.callspec.id} steps" in repr(run)
    assert "No mixed groups" not in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    "changes",
    [
        PPO | {"grpo.steps": 4},
        DPO,
        DPO | {"stages": "sft+dpo", "sft.steps": 1, "sft.traces": "self", "lora.rank": 4, "dpo.steps": 3},
        DPO | {"dpo.pairs": "search", "search.budgets": 30, "verifier.problems": 10},
    ],
    ids=["ppo", "dpo", "sft+dpo", "dpo from search"],
)
def test_it_resumes_exactly(tiny_spec, tmp_path, monkeypatch, changes, capsys):
    def log(self, *rows, real=RunFolder.log):
        if rows[-1]["step"] == 4:
            monkeypatch.setattr(RunFolder, "log", real)
            raise KeyboardInterrupt
        real(self, *rows)

    unbroken = zerorl.run(tiny_spec(changes), tmp_path / "a")
    monkeypatch.setattr(RunFolder, "log", log)
    with pytest.raises(KeyboardInterrupt):
        zerorl.run(tiny_spec(changes), tmp_path / "b")
    capsys.readouterr()
    assert untimed(zerorl.run(tiny_spec(changes), tmp_path / "b").path) == untimed(unbroken.path)
    assert re.findall(r"(?m)^[DP]PO (\d+)/", capsys.readouterr().err)[0] == "3"  # The first two are not taken again.
    assert not (tmp_path / "b/dpo").exists()
    if "dpo" in unbroken.spec.stages:
        assert unbroken.metrics["dpo/loss"].dropna().iloc[0] == pytest.approx(0.6931, abs=1e-3)
        pairs = unbroken.episodes.query("mode == 'dpo'").groupby("problem").correct.agg(tuple)
        assert set(pairs) == {(True, False)}


@pytest.mark.parametrize("changes", [{}, {"agent.list_actions": True}, {"agent.history": 1}], ids=str)
def test_dpo_on_games_has_the_gradient_of_the_agents_own_tokens(agent_spec, tmp_path, changes):
    spec = agent_spec({"stages": "dpo", "dpo.steps": 1, "dpo.pairs_per_step": 2, "dpo.beta": 0.3} | changes)
    policy, task = steps.load_policy(spec), steps.prepare_task(spec, None)
    pairs = groups(task.attempts(LocalGenerator(policy), task.train[:2], 2, Sampling(8, 1), "test"))
    task.close()
    assert any(len(sequences(e, True)) > 1 for pair in pairs for e in pair) == bool(changes)

    def logp(episode):
        total = 0
        for turn in episode.turns:
            ids = torch.tensor(turn.prompt_ids + turn.ids)
            each = policy.model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
            total = total + each[len(turn.prompt_ids) - 1 :].sum()
        return total

    margins = torch.stack([logp(won) - logp(lost) for won, lost in pairs])
    (-torch.nn.functional.logsigmoid(0.3 * (margins - margins.detach())).mean()).backward()
    norm = torch.nn.utils.clip_grad_norm_(policy.model.parameters(), 1.0).item()
    policy.model.zero_grad()
    (row,) = train_on_pairs(policy, pairs, spec, tmp_path)
    assert row["dpo/grad_norm"] == pytest.approx(norm, rel=1e-3)
    assert row["dpo/tokens"] == sum(episode.tokens for pair in pairs for episode in pair)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (DPO | {"max_new_tokens": 1}, "DPO has nothing to learn"),
        ({"grpo.samples_per_prompt": 1}, "of 2 or more"),
        (PPO | {"engine": "trl"}, "cannot honour grpo.advantage=gae"),
        ({"reward.verifier": 1, "engine": "trl"}, "cannot honour reward.verifier"),
        ({"search.strategies": "vote,vote"}, "list each once"),
        ({"verifier.teacher": "big"}, "verifier.labels=rollouts"),
    ],
)
def test_what_cannot_work_is_refused(tiny_spec, tmp_path, changes, message):
    with pytest.raises(ZerorlError, match=message):
        zerorl.run(tiny_spec(changes), tmp_path)
