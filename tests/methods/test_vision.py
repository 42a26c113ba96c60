"""A vision-language model against its own forward pass, and runs in which it sees problems and games."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from transformers import AutoModelForImageTextToText, AutoProcessor

import zerorl
from zerorl import ZerorlError
from zerorl.envs import Observation
from zerorl.inference.generator import Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.inference.transcript import Transcript
from zerorl.methods.vision.language_model import Encoder
from zerorl.methods.vision.numberline import NumberLine
from zerorl.model.prompt import build_prompt
from zerorl.report.run_page import write_report
from zerorl.steps import load_policy
from zerorl.store.run_folder import RunFolder
from zerorl.system.images import REFERENCE, open_image, with_images

from support import tiny
from support.gradients import assert_close
from support.harness import untimed
from support.playing import needs

RED, BLUE = (Image.new("RGB", (40, 30), colour) for colour in ("red", "blue"))
COUNTING = {"data.source": "images:counting", "data.size": 40, "data.heldout": 6, "grpo.steps": 2}


@pytest.fixture(scope="module")
def seer(guesser, tmp_path_factory):
    return tiny.save_seer(tmp_path_factory.mktemp("seer"), guesser)


@pytest.fixture(scope="module")
def sharp_seer(tmp_path_factory):
    """Its weights are large, so that every token of a prompt matters to it."""
    return tiny.save_seer(tmp_path_factory.mktemp("sharp"), tiny.save_model(tmp_path_factory.mktemp("text"), "llama"))


def own_logprobs(whole, processor, text, images, turn):
    inputs = processor(text=text, images=images, do_image_splitting=False, return_tensors="pt")
    ids = torch.cat([inputs.input_ids, torch.tensor([turn.ids])], dim=1)
    logits = whole(input_ids=ids, pixel_values=inputs.pixel_values).logits[0, -len(turn.ids) - 1 : -1]
    return logits[:, : len(processor.tokenizer)].log_softmax(-1)[range(len(turn.ids)), turn.ids]


def test_samples_and_gradients_are_those_of_the_models_own_forward_pass(sharp_seer, tiny_spec):
    spec = tiny_spec({"model": sharp_seer, "precision": "float32", "freeze_embeddings": False})
    policy, processor = load_policy(spec), AutoProcessor.from_pretrained(sharp_seer)
    whole, prompt = AutoModelForImageTextToText.from_pretrained(sharp_seer), build_prompt(spec.prompt, policy.tokenizer)
    asked = [("<image>Which?", [RED]), ("<image>Which?", [BLUE]), ("Is<image> like<image>?", [BLUE, RED])] * 2
    prompts = prompt.encode(policy.tokenizer, [with_images(*pair) for pair in asked])
    turns = LocalGenerator(policy).generate(prompts, Sampling(6, 1.0), prompt)
    texts = [prompt.render(text).replace(" <image>", "<image>") for text, _ in asked]
    own = torch.cat([own_logprobs(whole, processor, texts[i], asked[i][1], turn) for i, turn in enumerate(turns)])
    assert policy.can_pack and policy.fused_agrees
    assert [logp for turn in turns for logp in turn.logprobs] == pytest.approx(own.tolist(), abs=1e-4)
    assert (own_logprobs(whole, processor, texts[0], [BLUE], turns[0]) - own[: len(turns[0].ids)]).abs().max() > 1e-3

    own.sum().backward()
    sum(policy.logprobs(pack)[0].sum() for pack in policy.pack(turns)).backward()
    found, expected = (
        torch.cat([weight.grad.flatten().cpu() for weight in part.parameters()])
        for part in (policy.model.model, whole.model.text_model)
    )
    assert_close(found, expected, 1e-3)


def test_a_later_observation_has_its_own_image(seer, tiny_spec):
    spec = tiny_spec({"model": seer, "prompt.style": "chat"})
    tokenizer, ids = load_policy(spec).tokenizer, []
    for image in (RED, BLUE, RED):
        transcript = Transcript(build_prompt(spec.prompt, tokenizer), tokenizer, [5, 6])
        transcript.add([7], with_images("Look. <image:none>", [image]))
        ids.append([token for token in transcript.prompt_ids() if token < 0])
    assert len(ids[0]) == 4 and ids[0] == ids[2] and not set(ids[0]) & set(ids[1])


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 8])
def test_it_learns_what_only_the_image_tells_and_is_saved_whole(seer, tiny_spec, tmp_path, rank):
    shades = [(shade, side) for shade in range(200, 230) for side in (0, 1)]
    table = [
        {"image": Image.new("RGB", (8, 8), (shade * side, 0, shade * (1 - side))), "question": "?", "answer": 2 + side}
        for shade, side in shades
    ]
    settings = {"model": seer, "data.source": table, "data.levels": None, "max_new_tokens": 24, "eval.shots": 0}
    settings |= {"stages": "sft", "sft.traces": "answers", "sft.steps": 150, "sft.learning_rate": 5e-3}
    settings |= {"lora.rank": rank, "freeze_embeddings": False, "checkpoint_every": 1000, "eval.every": 1000}
    run = zerorl.run(tiny_spec(settings), tmp_path / "run")
    scored = zerorl.evaluate(run.path, out=tmp_path / "scored")
    responses = [r.episodes.query("mode == 'greedy' and step == step.max()") for r in (run, scored)]
    assert responses[0].response.tolist() == responses[1].response.tolist()
    assert rank or (responses[0].correct.all() and responses[0].answer.nunique() == 2)

    before, after = (AutoModelForImageTextToText.from_pretrained(f).state_dict() for f in (seer, run.path / "model"))
    changed = [name for name in after if name not in before or not torch.equal(before[name], after[name])]
    assert {name.split(".")[1] for name in changed} - {"weight"} == {"text_model"}
    assert any(after[name].any() for name in changed if "lora_B" in name) == bool(rank)
    assert rank or not AutoProcessor.from_pretrained(run.path / "model").image_processor.do_image_splitting


def test_a_run_encodes_each_image_once_and_its_folder_shows_them_anywhere(seer, tiny_spec, tmp_path, monkeypatch):
    encoded, encode = [], Encoder._encode
    monkeypatch.setattr(
        Encoder, "_encode", lambda self, key, device: (encoded.append(key), encode(self, key, device))[1]
    )
    spec = tiny_spec(COUNTING | {"model": seer, "grpo.kl": 0.1})
    run = zerorl.run(spec, tmp_path / "run")
    assert len(encoded) == len(set(encoded)) >= 6 + 8

    zerorl.run(zerorl.load_spec(spec, {"grpo.steps": 1, "grpo.schedule": "constant"}), tmp_path / "short")
    extended = zerorl.run(zerorl.load_spec(spec, {"grpo.schedule": "constant"}), tmp_path / "short")
    unbroken = zerorl.run(zerorl.load_spec(spec, {"grpo.schedule": "constant"}), tmp_path / "unbroken")
    assert untimed(extended.path)[-1] == untimed(unbroken.path)[-1]

    for folder in ("cache", "short", "unbroken"):
        shutil.rmtree(tmp_path / folder)
    moved = zerorl.load_run(run.path.rename(tmp_path / "moved"))
    assert {file.stem for file in (moved.path / "images").iterdir()} == {
        REFERENCE.match(question)[1] for question in moved.episodes.question
    }
    write_report(RunFolder(moved.path), tmp_path / "again.html")
    for page in ((tmp_path / "again.html").read_text(), zerorl.widgets.explore(moved).html()):
        assert '<img class="seen"' in page and "is missing" not in page


def test_coso_trains_on_a_game_of_images(seer, agent_spec, tmp_path):
    settings = {"model": seer, "agent.env": "numberline", "agent.format": "react", "eval.sets": "test"}
    settings |= {"stages": "sft+grpo", "sft.steps": 60, "sft.learning_rate": 1e-2, "sft.examples_per_step": 4}
    settings |= {"max_new_tokens": 64, "agent.coso": True, "grpo.entropy": 0.1, "grpo.steps": 1, "checkpoint_every": 99}
    run = zerorl.run(agent_spec(settings), tmp_path / "run")
    turns = [turn for turns in run.episodes.query("mode == 'training'").turns for turn in turns]
    assert any(any(turn.entropy_weights) for turn in turns) and run.metrics["train/grad_norm"].max() > 0
    assert any(REFERENCE.fullmatch(turn.move.result) for turn in turns)
    assert '<img class="seen"' in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("preset", "small"),
    [
        ("counting", {"data.size": 20}),
        ("numberline", {"sft.steps": 1, "max_new_tokens": 64, "agent.max_turns": 3, "grpo.samples_per_prompt": 2}),
    ],
)
def test_the_presets_run_with_a_tiny_model(seer, tmp_path, preset, small):
    small |= {"model": seer, "device": "cpu", "grpo.steps": 1, "grpo.prompts_per_step": 2, "eval.limit": 2}
    run = zerorl.run(zerorl.load_spec(preset, small), tmp_path / "run")
    assert run.status == "finished" and run.episodes.question.str.match(REFERENCE).all()


@pytest.mark.slow
@needs("miniwob", "playwright")
@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
def test_a_model_is_shown_a_web_page_as_its_goal_and_a_screenshot(seer, tmp_path):
    small = {"model": seer, "device": "cpu", "sft.steps": 1, "max_new_tokens": 80, "eval.limit": 2, "agent.parallel": 2}
    run = zerorl.run(zerorl.load_spec("miniwob-screenshots", small), tmp_path / "run")
    assert run.episodes.question.str.match(REFERENCE).all()
    assert not run.episodes.question.str.contains("1 button").any()
    assert run.episodes.query("mode == 'sft'").response.str.contains("mouse click").all()


def test_the_expert_wins_every_number_line_and_the_text_tells_nothing():
    game = NumberLine()
    assert (len(game.tasks("train")), len(game.tasks("test"))) == (36, 12)
    for task in {*game.tasks("train"), *game.tasks("test")}:
        seen = [game.reset(task)]
        while not seen[-1].won:
            seen.append(game.step(game.expert()[1]))
        assert 2 <= len(seen) <= 4 and not any(observation.text for observation in seen)
        assert len({observation.images[0].tobytes() for observation in seen}) == len(seen)


def test_a_counting_problems_answer_is_what_its_image_shows():
    problems = zerorl.load_problems("images:counting", size=250)
    assert len(problems) == 250 and Counter(p.level for p in problems) == dict.fromkeys(range(1, 6), 50)
    for problem in problems:
        pixels = np.array(open_image(REFERENCE.match(problem.question)[1]))
        labels, count = ndimage.label((pixels != 255).any(2))
        *colour, kind = problem.question.partition("How many ")[2].removesuffix("s are there?").split()
        found = 0
        for blob in (pixels[labels == label] for label in range(1, count + 1)):
            its_kind = "triangle" if len(blob) < 500 else "square" if len(blob) < 800 else "circle"
            has_colour = not colour or tuple(blob[0]) == Image.new("RGB", (1, 1), colour[0]).getpixel((0, 0))
            found += has_colour and kind in (its_kind, "shape")
        assert str(found) == problem.answer


class Unlisted:
    def reset(self):
        return Observation("Look.", images=RED)

    def step(self, text):
        return Observation("", done=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"engine": "trl"}, "engine=trl cannot run a vision-language model"),
        ({"sharded": True}, "Set sharded=false"),
        ({"model": None}, "cannot show to .*guesser.*Idefics3"),
        ({"data.source": "images:count"}, "Did you mean images:counting"),
        ({"agent.env": Unlisted}, "must give its images as a list"),
    ],
)
def test_what_cannot_work_is_refused_before_weights_load(seer, guesser, tiny_spec, tmp_path, changes, message):
    settings = COUNTING | {"model": seer} | changes
    with pytest.raises(ZerorlError, match=message):
        zerorl.run(tiny_spec(settings | {"model": settings["model"] or guesser}), tmp_path / "run")
    assert not (tmp_path / "run/metrics.jsonl").exists()
