"""Synapse and Cradle, around a small game and with a scripted server as the model."""

import re
from contextlib import closing

import pytest

import zerorl
from zerorl.envs import Observation
from zerorl.errors import ZerorlError
from zerorl.experiment.preparation import prepare_task
from zerorl.methods.agents.replies import write
from zerorl.methods.agents.scaffolds import embeddings
from zerorl.methods.agents.scaffolds.cradle import QUESTIONS
from zerorl.methods.agents.scaffolds.skills import SkillLibrary
from zerorl.spec.run import RunSpec

from support.pages import ATTACK, Page
from support.playing import needs
from support.servers import Scripted
from support.worlds import Gate

pytestmark = needs("openai")
NEAREST = embeddings.Embedder.nearest


@pytest.fixture(autouse=True)
def shared_words(monkeypatch):
    """The tiny embedder's vectors mean nothing, so texts are ranked by the words that they share."""

    def nearest(_, query, texts, count):
        return sorted(range(len(texts)), key=lambda i: -len(set(query.split()) & set(texts[i].split())))[:count]

    monkeypatch.setattr(embeddings.Embedder, "nearest", nearest)


@pytest.fixture
def settings(guesser):
    game = {"agent.env": Gate, "agent.format": "react", "agent.max_turns": 3, "agent.parallel": 1}
    game |= {"model": guesser, "agent.embedder": guesser, "device": "cpu", "max_new_tokens": 64}
    return game | {"eval.sets": "test", "stages": "none"}


def answer(body):
    """It answers each of Cradle's questions, and takes a skill when one is offered."""
    first, last = (body["messages"][place]["content"] for place in (0, -1))
    word, has_spoken = re.findall(r"with (\w+)", first)[-1], "<action>say" in str(body["messages"][1:])
    if stage := next((name for name, text in QUESTIONS.items() if text in last and name != "choose"), None):
        return f"<think>my {stage} note</think> {ATTACK}"
    skill = re.search(r"skill\d", last)
    return write("think", "so", f"{skill[0]}({word})" if skill else "open" if has_spoken else f"say {word}")


@pytest.fixture
def server():
    with closing(Scripted(answer, ["scripted"])) as running:
        yield running


def served(settings, server):
    return settings | {"model": "scripted", "generator": "endpoint", "endpoint.url": server.url, "prompt.style": "chat"}


def test_the_embedder_puts_a_text_nearest_to_itself(guesser):
    texts = ["12 + 7", "Question: what?", "", "Answer " * 999]
    assert [NEAREST(embeddings.Embedder(guesser), text, texts, 1) for text in texts] == [[0], [1], [2], [3]]


def opening(settings, changes, split="test"):
    with closing(prepare_task(zerorl.load_spec("household", settings | changes), pytest.fail)) as task:
        problems = (task.train if split == "train" else task.sets[split])[:2]
        return [episode.moves for episode in task.expert_episodes(problems)]


def test_each_of_synapses_parts_is_a_switch(settings):
    synapse = {"agent.scaffold": "synapse", "synapse.lines": 1}
    gate, vault = opening(settings, synapse)
    example = (
        r"Example:\nPass the vault with (train\d+)\n\nthe vault is shut\n<think>speak</think><action>say \1</action>\n"
    )
    example += r"the vault waits\n<think>go</think><action>open</action>\n\n"
    assert re.fullmatch(
        rf"(?:{example}){{2}}Your task:\nPass the vault with test1\n\nthe vault is shut", vault[0].observation
    )
    assert "vault" not in gate[0].observation
    assert [move.task for move in vault] == ["Pass the vault with test1", None]
    assert gate[0].result == gate[1].observation == "the gate waits"

    gate, vault = opening(settings, synapse | {"synapse.retrieval": False, "synapse.abstraction": False})
    assert gate[0].observation.partition("Your task")[0] == vault[0].observation.partition("Your task")[0]
    assert gate[0].observation.count("a cobweb") == 3
    assert opening(settings, synapse | {"synapse.abstraction": False, "synapse.exemplars": 0}) == opening(settings, {})


def test_a_training_task_is_never_its_own_exemplar(settings):
    for moves in opening(settings, {"agent.scaffold": "synapse"}, "train"):
        words = re.findall(r"with (\w+)", moves[0].observation)
        assert len(set(words)) == len(words) == 3


def test_words_that_differ_between_wins_become_a_skills_parameters():
    library = SkillLibrary()
    library.add("form", "Enter ab twice", ["type 2 ab", "type 4 ab", "click 5"])
    assert library.expand("skill1") == ["type 2 ab", "type 4 ab", "click 5"]
    library.add("form", "Enter c twice", ["type 2 c", "type 4 c", "click 6"])
    library.add("form", "Another verb", ["type 2 c", "type 4 c", "press 6"])
    library.add("form", "Too short", ["click 1"])
    assert [skill.describe() for skill in library.skills] == [
        "skill1(A, B) does: type 2 A; type 4 A; click B. skill1(ab, 5) solved: Enter ab twice",
        "skill2() does: type 2 c; type 4 c; press 6. skill2() solved: Another verb",
    ]
    assert library.expand('Skill1("x y", 9)') == ["type 2 x y", "type 4 x y", "click 9"]
    assert [library.expand(call) for call in ("skill1(x)", "skill3()", "click 1")] == [None] * 3


def test_cradle_asks_in_turn_and_uses_the_skills_of_its_practice(settings, server, tmp_path):
    cradle = served(settings, server) | {"agent.scaffold": "cradle"}
    plain = zerorl.run(zerorl.load_spec("household", cradle | {"cradle.practice": 0}), tmp_path / "plain")
    moves = [turn.move for turn in plain.episodes.turns[0]]
    assert [move.tag for move in moves] == ["gather", "infer", "think", "gather", "reflect", "infer", "think"]
    assert "Your last summary: my infer note" in moves[3].observation
    assert plain.episodes.correct.all()
    assert plain.metrics["eval/test/turns"][0] == 2
    page = Page((plain.path / "report.html").read_text())
    assert "script" not in page.tags

    skilled = zerorl.run(zerorl.load_spec("household", cradle), tmp_path / "skilled")
    assert skilled.episodes.correct.all()
    assert [turns[-1].move.carried_out for turns in skilled.episodes.turns] == [
        [f"say test{n}", "open"] for n in range(4)
    ]
    server.bodies.clear()
    zerorl.run(zerorl.load_spec("household", cradle | {"seed": 1}), tmp_path / "again")
    assert server.bodies
    assert not any("with train" in body["messages"][0]["content"] for body in server.bodies)


@pytest.mark.parametrize("scaffold", ["synapse", "cradle"])
def test_a_scaffolded_teachers_wins_teach_a_plain_student(settings, server, tmp_path, scaffold):
    taught = {"stages": "sft", "sft.traces": "teacher", "sft.teacher": server.url, "sft.steps": 2, "sft.samples": 1}
    taught |= {"agent.scaffold": scaffold, "agent.scaffolded": "teacher", "eval.limit": 1}
    run = zerorl.run(zerorl.load_spec("household", settings | taught), tmp_path / "run")
    examples = run.episodes.query("mode == 'sft'")
    assert len(examples) == 2
    for problem, turns in zip(examples.problem, examples.turns, strict=True):
        assert [turn.move.action for turn in turns] == [f"say {problem.partition('/')[2]}", "open"]
        assert turns[0].move.observation.endswith("a cobweb")
    assert {"synapse": "Example:", "cradle": "skill"}[scaffold] in (run.path / "sft/chat.jsonl").read_text()


def test_rl_trains_on_every_turn_of_cradle(agent_spec, guesser, tmp_path):
    changes = {"agent.scaffold": "cradle", "agent.embedder": guesser, "cradle.practice": 2, "agent.method": "gigpo"}
    run = zerorl.run(agent_spec(changes | {"grpo.steps": 1, "agent.parallel": 2, "eval.limit": 1}), tmp_path / "run")
    turns = [turn for turns in run.episodes.query("mode == 'training'").turns for turn in turns]
    assert {"gather", "reflect", "infer"} < {turn.move.tag for turn in turns if turn.move.reward is not None}
    assert run.status == "finished"


class Repeat:
    def __init__(self, problem):
        self.turns = 0

    def reset(self):
        return Observation("Say it twice with this")

    def step(self, text):
        self.turns += 1
        return Observation("Again.", reward=0.5, won=self.turns == 2)


@pytest.mark.parametrize("scaffold", ["synapse", "cradle"])
def test_an_environment_of_free_text_is_wrapped_too(settings, server, tmp_path, scaffold):
    server.answer = lambda body: "skill1()" if "skill1" in body["messages"][-1]["content"] else "hello"
    own = {"agent.env": Repeat, "agent.scaffold": scaffold, "data.size": 20, "data.heldout": 2, "eval.samples": 0}
    kept = {key: value for key, value in served(settings, server).items() if key not in ("agent.format", "eval.sets")}
    spec = zerorl.load_spec(RunSpec(), kept | own | {"eval.shots": 0, "prompt.template": "{question}"})
    episodes = zerorl.run(spec, tmp_path / "run").episodes
    assert episodes.correct.all()
    assert sum(turn.env_reward or 0 for turn in episodes.turns[0]) == 1
    assert ("Example:" in episodes.question[0]) == (scaffold == "synapse")
    assert (episodes.turns[0][-1].move.carried_out == ["hello"] * 2) == (scaffold == "cradle")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"synapse.lines": 2}, "do nothing without agent.scaffold=synapse"),
        ({"agent.scaffold": "cradle", "stages": "sft"}, "not played in cradle"),
        ({"agent.scaffold": "cradle", "agent.scaffolded": "teacher"}, "an SFT stage with sft.teacher"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, changes, message):
    with pytest.raises(ZerorlError, match=message):
        prepare_task(zerorl.load_spec("household", settings | changes), None)
