"""Models that the fused decoder does not know are still sampled in batches."""

import pytest

from zerorl.inference.local import LocalGenerator, _with_little_padding
from zerorl.records import Turn

from support import tiny
from support.policies import OFTEN_ENDS, QUESTIONS, SAMPLED, draw, largest_gap, policy_of

KINDS = {"qwen3_5_text": tiny.HYBRID, "qwen3_moe": tiny.EXPERTS, "bloom": {}}


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model"), request.param, **KINDS[request.param])


def test_samples_have_the_plain_models_probabilities(folder):
    assert largest_gap(policy_of(folder)) < 1e-3


def test_prompts_of_several_lengths_are_one_batch_in_which_each_is_read_once_and_finished_rows_leave(folder):
    policy, shapes = policy_of(folder), []
    questions = [f"{QUESTIONS[0]}{' 7' * extra}" for extra in range(6)]
    draw(policy)
    policy.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    groups = draw(policy, OFTEN_ENDS, questions, **SAMPLED)
    lengths = [len(group[0].prompt_ids) for group in groups]
    (prompts,), steps = [s for s in shapes if s[1] > 1], [rows for rows, tokens in shapes if tokens == 1]
    assert len(set(lengths)) > 2 and prompts.numel() <= len(questions) * max(lengths)
    assert len(steps) <= SAMPLED["max_new_tokens"]
    assert sum(steps) <= sum(len(turn.ids) for group in groups for turn in group)


def test_one_long_prompt_does_not_pad_all_the_others():
    turns = [Turn([1] * length, [], "", "length", 0.0) for length in (10, 12, 14, 900)]
    assert _with_little_padding(turns, 8) == turns[:3]


def test_padding_changes_no_sample(tmp_path):
    padded, apart = (policy_of(tiny.save_model(tmp_path, "qwen3_5_text", **tiny.HYBRID)) for _ in range(2))
    apart.padding_agrees = False
    first, second = ([t.ids for group in draw(each, OFTEN_ENDS, **SAMPLED) for t in group] for each in (padded, apart))
    assert padded.padding_agrees and first == second


def test_a_model_that_reads_its_padding_gets_none(tmp_path):
    policy = policy_of(tiny.save_model(tmp_path, "qwen3_5_text", **tiny.HYBRID))
    policy.model.register_forward_pre_hook(lambda _, a, kw: (a, kw | {"attention_mask": None}), with_kwargs=True)
    assert not LocalGenerator(policy)._can_pad()
    assert largest_gap(policy) < 1e-3
