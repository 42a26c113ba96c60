import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from zerorl.errors import ZerorlError
from zerorl.model import hardware
from zerorl.model.hardware import Hardware, choose_hardware
from zerorl.model.packing import pack_turns
from zerorl.model.prompt import Prompt
from zerorl.model.vocabulary import draw_from_rows
from zerorl.records import Turn

from support import tiny
from support.policies import QUESTIONS, draw, plain_logp, policy_of


def assert_greedy_equals_generate(policy):
    spare = list(range(policy.vocab_size, policy.model.config.vocab_size)) or None
    for group in draw(policy, samples=2):
        ids = torch.tensor([group[0].prompt_ids])
        expected = policy.model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, do_sample=False, suppress_tokens=spare
        )
        assert group[0].ids == group[1].ids == expected[0, ids.shape[1] :].tolist()


def assert_packed_equals_plain(policy):
    turns = [turn for group in draw(policy, samples=3, temperature=0.5) for turn in group]
    for pack in policy.pack(turns):
        logp, entropy = policy.logprobs(pack, entropy=True)
        full = torch.cat([plain_logp(policy, turns[i]) for i in pack.turns])
        torch.testing.assert_close(logp, full[range(len(full)), pack.targets], atol=1e-4, rtol=0)
        torch.testing.assert_close(entropy, -(full.exp() * full).sum(-1), atol=1e-4, rtol=0)


def test_greedy_sampling_equals_generate(random_model):
    assert_greedy_equals_generate(policy_of(random_model))


def test_packed_rows_and_a_chunked_head_give_the_plain_probabilities(random_model, monkeypatch):
    monkeypatch.setattr(Hardware, "head_logits", 5000)
    policy = policy_of(random_model)
    assert policy.can_pack
    assert_packed_equals_plain(policy)


@pytest.mark.parametrize(
    ("kind", "extra", "packs"),
    [
        ("gpt2", {}, True),
        ("llama", {"hidden_size": 256, "intermediate_size": 256, "mlp_bias": True, "initializer_range": 0.05}, True),
        ("mistral", {"sliding_window": 8}, True),
        ("qwen2", {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 1}, True),
        ("gemma3_text", {"sliding_window": 5}, True),
        ("granite", {"logits_scaling": 4.0}, False),
        ("bloom", {}, False),
        ("mamba", {}, False),
    ],
    ids=["gpt2", "repacked weights", "window", "a window in one layer", "gemma", "scaled head", "alibi", "recurrent"],
)
def test_other_architectures(tmp_path, kind, extra, packs, capsys):
    policy = policy_of(tiny.save_model(tmp_path, kind, **extra))
    assert ("does not support prefix-packed attention" in capsys.readouterr().err) != packs
    assert policy.can_pack == packs
    assert_greedy_equals_generate(policy)
    assert_packed_equals_plain(policy)


def test_a_model_with_linear_attention_takes_the_plain_path_whatever_a_probe_would_say(random_model):
    policy = policy_of(random_model)
    policy.model.config.layer_types = ["full_attention", "linear_attention"]
    assert (policy.can_pack, policy._probe_packing()) == (True, False)


def test_samples_follow_the_models_distribution_and_never_use_spare_logits(random_model):
    policy = policy_of(random_model)
    (turns,) = draw(policy, questions=QUESTIONS[:1], samples=4000, max_new_tokens=1, temperature=0.5)
    expected = (plain_logp(policy, turns[0])[0] / 0.5).softmax(-1)
    seen = torch.bincount(torch.tensor([turn.ids[0] for turn in turns]), minlength=policy.vocab_size) / len(turns)
    assert len(seen) == policy.vocab_size == policy.model.config.vocab_size - tiny.SPARE_LOGITS
    assert (seen - expected).abs().max() < 0.025


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (0, 0.6), (8, 0.5)])
def test_top_k_and_top_p_give_the_distribution_that_transformers_gives(random_model, top_k, top_p):
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    policy = policy_of(random_model)
    options = {"samples": 3000, "max_new_tokens": 1, "temperature": 0.5, "top_k": top_k, "top_p": top_p}
    (turns,) = draw(policy, questions=QUESTIONS[:1], **options)
    scores = plain_logp(policy, turns[0]).detach() / 0.5
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 10**6)(None, scores))[0].softmax(-1)
    seen = torch.bincount(torch.tensor([turn.ids[0] for turn in turns]), minlength=policy.vocab_size) / len(turns)
    assert not seen[expected == 0].any()
    assert (seen - expected).abs().max() < 0.03
    assert [t.logprobs[0] for t in turns] == pytest.approx([expected[t.ids[0]].log().item() for t in turns], abs=1e-4)


@pytest.mark.parametrize("size", [3, 256, 700])
def test_a_uniform_number_picks_the_token_that_a_running_sum_would_and_never_an_impossible_one(size):
    seeded = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(2, size, generator=seeded)
    logits[0, ::2], logits[1, size // 3 :] = -torch.inf, -torch.inf
    uniform, rows = (
        torch.cat([torch.tensor([0, 0, 1, 1]) * (1 - 2**-24), torch.rand(996, generator=seeded)]),
        [0, 1] * 500,
    )
    tokens, logp, _ = draw_from_rows(logits, rows, uniform, 1.0)
    probs = logits.double().softmax(-1)[rows]
    chance, end = probs[range(1000), tokens], probs.cumsum(-1)[range(1000), tokens]
    assert ((end - chance - 1e-6 < uniform) & (uniform < end + 1e-6) & (chance > 0)).all()
    torch.testing.assert_close(logp, chance.log().float())


def test_rows_that_split_and_leave_keep_their_own_cache(random_model):
    policy = policy_of(random_model)
    prompt = Prompt("plain", "Q: ", "", (), tuple(range(60)))
    turns = [turn for group in draw(policy, prompt, samples=6, temperature=1.0) for turn in group]
    assert {turn.stop for turn in turns} == {"end_token", "length"}
    for turn in turns:
        logp = plain_logp(policy, turn)
        assert turn.entropy == pytest.approx(-(logp.exp() * logp).sum(-1).mean().item(), abs=1e-4)
        assert turn.logprobs == pytest.approx(logp[range(len(logp)), turn.ids].tolist(), abs=1e-4)
        assert (turn.ids[-1] < 60) == (turn.stop == "end_token")
        assert min(turn.ids[:-1], default=60) >= 60


def test_each_prompt_is_read_once_and_finished_rows_cost_nothing(guesser):
    policy, rows = policy_of(guesser), []
    draw(policy)  # The first call also checks the decoder.
    policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: rows.append(ids[0].numel()))
    prompt = Prompt("plain", "Question: ", "\nAnswer:", (), (0,))
    found = draw(policy, prompt, samples=8, temperature=1.0, max_new_tokens=50)
    assert rows[0] == len({tuple(t.prompt_ids[: n + 1]) for t, *_ in found for n in range(len(t.prompt_ids))})
    prefixes = {(i, *t.ids[:n]) for i, group in enumerate(found) for t in group for n in range(len(t.ids))}
    assert sum(rows[1:]) == len(prefixes)


def test_a_stop_string_across_tokens_ends_the_turn_and_keeps_its_ids(guesser):
    policy = policy_of(guesser)
    prompt = Prompt("plain", "Question: ", "\nAnswer:", (" 3", " 4"), (0,))
    turns = [turn for group in draw(policy, prompt, samples=8, temperature=1.0) for turn in group]
    stopped = [turn for turn in turns if turn.stop == "stop_string"]
    assert 0 < len(stopped) < len(turns)
    for turn in stopped:
        assert policy.tokenizer.decode(turn.ids) in (turn.text + " 3", turn.text + " 4")


tokens = st.lists(st.integers(0, 2), min_size=1, max_size=5)


@given(st.lists(st.tuples(tokens, tokens), min_size=1, max_size=8), st.integers(0, 30))
def test_every_packed_token_sees_exactly_its_own_past(pairs, limit):
    turns = [Turn(prompt, ids, "", "length", 0.0) for prompt, ids in pairs]
    packs = pack_turns(turns, limit)
    assert sorted(i for pack in packs for i in pack.turns) == list(range(len(turns)))
    for pack in packs:
        assert len(pack.ids) <= limit or len(pack.ids) == max(map(len, pack.paths))
        pasts = [turns[i].prompt_ids + turns[i].ids[:n] for i in pack.turns for n in range(len(turns[i].ids))]
        for place, past in zip(pack.sources, pasts, strict=True):
            assert [pack.ids[j] for j in range(place + 1) if place < pack.ends[j]] == past
            assert pack.positions[place] == len(past) - 1


@pytest.mark.parametrize(
    ("gpus", "capability", "mps", "device", "dtype"),
    [
        (1, 9, False, "cuda", torch.bfloat16),
        (1, 7, False, "cuda", torch.float16),
        (1, 6, False, "cuda", torch.float32),
        (0, 0, True, "mps", torch.float32),
        (0, 0, False, "cpu", torch.float32),
    ],
)
def test_hardware_decides_device_and_precision(monkeypatch, gpus, capability, mps, device, dtype):
    monkeypatch.setattr(hardware.torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(hardware.torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(hardware.torch.cuda, "get_device_capability", lambda _: (capability, 0))
    monkeypatch.setattr(hardware.torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(hardware, "cpu_multiplies_bfloat16", lambda: False)
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert choose_hardware() == Hardware(torch.device(device), dtype)
    assert torch.backends.cuda.cudnn_sdp_enabled() == (device != "cuda")
    with pytest.raises(ZerorlError, match="no device 'cuda:3'" if gpus or mps else "sees no GPU"):
        choose_hardware("cuda:3")


@pytest.mark.parametrize("model", ["./nowhere", "nobody/no-such-model"])
def test_a_missing_model_is_named(model):
    with pytest.raises(ZerorlError, match=model):
        policy_of(model)
