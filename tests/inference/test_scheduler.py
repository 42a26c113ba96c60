"""The scheduler against the plain model, token by token and in strides. Without a GPU, strides are forced on a CPU."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from zerorl.errors import DivergedError
from zerorl.inference import readers, scheduler
from zerorl.inference.generator import extend_until_stop, stop_reason
from zerorl.inference.local import LocalGenerator
from zerorl.model import shared_cache
from zerorl.model.hardware import Hardware
from zerorl.model.prompt import Prompt
from zerorl.records import Turn

from support import tiny
from support.policies import OFTEN_ENDS, QUESTIONS, disturb, draw, largest_gap, plain, policy_of, sampled

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True, params=["strides", "kernel", "no kernel"])
def way(request, monkeypatch):
    """The last is how a GPU without Triton samples."""
    monkeypatch.setattr(Hardware, "captures_graphs", request.param != "kernel")
    monkeypatch.setattr(scheduler, "STRIDE", 4)
    if request.param == "no kernel":
        monkeypatch.setattr(LocalGenerator, "_can_capture", lambda *_: False)
    return request.param


only_in_strides = pytest.mark.parametrize("way", ["strides"], indirect=True)


@pytest.fixture
def strides(monkeypatch):
    """The turns in the batch at each stride."""
    found, start = [], scheduler._Batch.start_stride

    def watched(batch, rows, step):
        found.append([turn for row in rows for turn in row.turns])
        return start(batch, rows, step)

    monkeypatch.setattr(scheduler._Batch, "start_stride", watched)
    return found


def checked(folder, **settings):
    policy = policy_of(folder, device=DEVICE, **settings)
    draw(policy, max_new_tokens=1)
    assert policy.graphs_agree is not False
    return policy


@pytest.mark.parametrize("rows", [1, 11, 100])
def test_it_draws_the_plain_models_samples_however_many_rows_it_has(model, monkeypatch, rows):
    expected = [(ids, text, stop, entropy.expected) for ids, text, stop, entropy in sampled(plain(policy_of(model)))]
    monkeypatch.setattr(LocalGenerator, "batch_size", lambda self, length: rows)
    assert sampled(checked(model)) == expected


@pytest.mark.parametrize("rank", [0, 2])
def test_it_samples_from_the_models_distribution_also_after_the_weights_change(random_model, rank):
    policy = checked(random_model, lora={"rank": rank})
    disturb(policy)
    assert largest_gap(policy) < 2e-4


@only_in_strides
@pytest.mark.parametrize("options", [{"temperature": 0.0}, {"top_k": 5}, {"top_p": 0.6}], ids=str)
def test_greedy_decoding_and_truncation_give_the_plain_models_samples(random_model, options):
    policies = checked(random_model), plain(policy_of(random_model))
    found = [[turn.ids for (turn,) in draw(policy, **{"temperature": 0.7} | options)] for policy in policies]
    assert found[0] == found[1]


@only_in_strides
def test_strides_are_used_once_they_agree_with_the_plain_model(random_model):
    assert checked(random_model).graphs_agree


def test_a_prompt_of_one_token(random_model):
    policies, bare = (checked(random_model), plain(policy_of(random_model))), Prompt("plain", "", "", (), ())
    (ours,), (theirs,) = (draw(policy, bare, ["7"])[0] for policy in policies)
    assert (len(ours.prompt_ids), ours.ids) == (1, theirs.ids)


def test_the_batch_stays_full_while_samples_wait(random_model, monkeypatch, strides, way):
    policy = checked(random_model)
    monkeypatch.setattr(LocalGenerator, "batch_size", lambda self, length: 8)
    strides.clear()
    turns = [
        turn for group in draw(policy, OFTEN_ENDS, samples=5, temperature=1.0, max_new_tokens=40) for turn in group
    ]
    last_admitted = next(i for i, batch in enumerate(strides) if len(turns) - 1 in batch)
    assert {len(batch) for batch in strides[:last_admitted]} == {8}
    # A row is held for the stride in which it ends, and for the one that was queued before the host saw that.
    held = [min(10, -(-len(turn.ids) // 4) + 1) if way == "strides" else len(turn.ids) for turn in turns]
    assert sum(map(len, strides)) == sum(held)


def test_a_prompt_is_cached_once_for_all_its_samples(random_model, monkeypatch):
    policy, caches = checked(random_model), []
    monkeypatch.setattr(
        readers, "SharedCache", lambda *sizes: caches.append(shared_cache.SharedCache(*sizes)) or caches[-1]
    )
    groups = draw(policy, samples=8, max_new_tokens=4)
    (cache,) = caches
    assert cache.places == sum(len(turn.prompt_ids) for turn, *_ in groups) + (8 * len(QUESTIONS) + 1) * 4


def test_running_out_of_memory_draws_the_same_in_smaller_batches(model, monkeypatch):
    policy, step = checked(model), scheduler._Batch.step
    expected = [(ids, text, stop, entropy.expected) for ids, text, stop, entropy in sampled(policy)]

    def tight(batch, size):
        if size > 8:
            raise torch.OutOfMemoryError
        step(batch, size)

    monkeypatch.setattr(scheduler._Batch, "step", tight)
    assert sampled(policy) == expected


@only_in_strides
@pytest.mark.parametrize(
    ("attention", "warning"),
    [
        (lambda q, *_: q, "does not give this model's probabilities"),
        (lambda *_: 1 / 0, "fails here (division by zero)"),
    ],
)
def test_if_it_is_wrong_or_fails_it_is_announced_and_not_used(random_model, monkeypatch, capsys, attention, warning):
    monkeypatch.setattr(shared_cache, "attend_to_spans", attention)
    policy = policy_of(random_model, device=DEVICE)
    assert max(largest_gap(policy), largest_gap(policy)) < 2e-4
    assert capsys.readouterr().err.count(f"CUDA graphs {warning}") == 1


@only_in_strides
def test_rotations_that_adapt_to_the_length_are_kept_out_of_it(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    policy = policy_of(tiny.save_model(tmp_path, "llama", rope_parameters=rope), device=DEVICE)
    assert largest_gap(policy) < 2e-4
    assert policy.graphs_agree is None


def test_weights_that_are_not_finite_are_reported(random_model):
    policy = checked(random_model)
    policy.model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(DivergedError):
        draw(policy, temperature=1.0)


WORDS = tiny.tokenizer()
PIECES = [0, *WORDS("ab é\nQuestion").input_ids]


@only_in_strides
@given(st.lists(st.sampled_from(PIECES), min_size=12, max_size=12), st.integers(1, 12), st.integers(1, 5))
def test_checking_a_stride_ends_a_turn_where_checking_each_token_does(tokens, limit, stride):
    rules, turn = Prompt("plain", "", "", ("\nQuestion", "é", "bab"), (0,)), Turn([], [], "", "length", 0.0)
    assert any(extend_until_stop(WORDS, rules, turn, tokens[i : i + stride], limit) for i in range(0, 12, stride))
    stops = ((tokens[:n], stop_reason(WORDS, rules, tokens[:n], limit)) for n in range(1, 13))
    assert (turn.ids, turn.stop) == next(pair for pair in stops if pair[1])
