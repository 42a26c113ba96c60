import re
from contextlib import closing
from random import Random
from statistics import fmean

import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.extend import Turn
from zerorl.extend.running import Sampling
from zerorl.methods.nlrl.boards import DRAWN, GAMES, LOST, WON
from zerorl.methods.nlrl.corpus import question
from zerorl.methods.nlrl.loop import ActorCritic
from zerorl.methods.nlrl.writers import ExactWriter, ModelWriter, Sequel, audit, verdict
from zerorl.methods.testbed.spec import PretrainSpec
from zerorl.store.run_folder import RunFolder

from support.harness import untimed
from support.notebooks import lacking, shown
from support.servers import Scripted

NOUGHTS, LAKE = GAMES["tic-tac-toe"], GAMES["frozen-lake"]
ASKED = re.compile(r"(?s)Board:\n(.*)\n(?:My move|Assess the move (\w+)):")
SMALL = {"nlrl.games": 8, "nlrl.steps": 2, "nlrl.rollouts": 2, "data.heldout": 10, "device": "cpu"}
TINY_WRITER = {"width": 32, "layers": 2, "steps": 120, "problems_per_step": 8, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    settings = {
        "corpus": "boards",
        "width": 32,
        "layers": 2,
        "steps": 150,
        "problems_per_step": 12,
        "learning_rate": 0.01,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZERORL_CACHE", str(tmp_path_factory.mktemp("cache")))
        return zerorl.pretrain(settings, tmp_path_factory.mktemp("boards") / "model")


def spec_of(base, changes=None):
    return zerorl.load_spec("nlrl", SMALL | {"model": base} | (changes or {}))


def best_move(game, state):
    return max(game.moves(state), key=lambda move: game.value(state, move))


class Player:
    """A generator that moves as `choose` does, and assesses a move by its exact value."""

    def __init__(self, loop, choose):
        self.tokenizer, self.game, self.choose = loop.task.tokenizer, loop.game, choose

    def generate(self, prompts, *_):
        return [Turn(ids, [0], self.reply(self.tokenizer.decode(ids)), "end_token", 0) for ids in prompts]

    def reply(self, asked):
        state, move = ASKED.fullmatch(asked).groups()
        return f"Chance of winning: {100 * self.game.value(state, move):.1f}%" if move else self.choose(state)


def test_tic_tac_toe_has_its_known_values():
    (empty,) = NOUGHTS.starts
    assert NOUGHTS.value(empty, "1") == pytest.approx(191 / 192)
    assert NOUGHTS.value(empty, "5") == pytest.approx(190 / 192)
    board, rng = "X1 X2 3\nO4 O5 6\nX7 O8 9", Random(0)
    assert [NOUGHTS.step(board, move, rng) for move in ("3", "1", "")] == [WON, LOST, LOST]
    assert NOUGHTS.step("X1 O2 X3\nX4 O5 O6\nO7 X8 9", "9", rng) == DRAWN


def test_the_lake_is_gymnasiums():
    theirs = pytest.importorskip("gymnasium").make("FrozenLake-v1", success_rate=0.8).unwrapped.P
    values = [0.0] * 16
    for _ in range(10):
        values = [
            max(sum(p * (reward + (not over) * values[to]) for p, to, reward, over in ways) for ways in moves.values())
            for moves in theirs.values()
        ]
    assert [LAKE.value(state) for state in LAKE.starts] == pytest.approx([v for v in values if v])


@pytest.mark.parametrize(
    ("text", "chance"),
    [
        ("Chance of winning: 20%. On reflection, **chance of winning:** 62.5 %", 0.625),
        ("Chance of winning: 0%", 0),
        ("It has a 50% chance of winning the game.", 0.5),
        ("It has a 50% chance of winning. Chance of winning: 40%", 0.4),
        ("It has a 1050% chance of winning.", None),
        ("Chance of winning: 150%", None),
        ("Chance of winning: N%", None),
        ("I won 80% of them.", None),
    ],
)
def test_a_verdict_is_the_last_stated_chance(text, chance):
    assert verdict(text) == chance


def test_the_writers_average_and_choose():
    evidence = {
        ("s", "1"): [Sequel([], word) for word in (WON, DRAWN, "Chance of winning: 60%", "Chance of winning: 0%")]
    }
    assert ExactWriter().assess(evidence) == ["Chance of winning: 40%"]
    options = {state: {"1": "Chance of winning: 40%", "2": "Chance of winning: 50%"} for state in "abc"}
    assert ExactWriter().choose(options) == ["2"] * 3
    replies = ["The best move is **Move 1**.", "Best move: 7", "2"]
    assert ModelWriter("", lambda _: replies).choose(options) == ["1", None, None]

    said = {("s", "1"): "Chance of winning: 50%", ("s", "2"): "Chance of winning: 55%", ("s", "3"): "Good."}
    counts = audit(dict.fromkeys(said, evidence["s", "1"]), said, options, {"a": "1", "b": "2", "c": None})
    assert counts == {"assessments": 3, "readable": 2, "faithful": 1, "choices": 3, "chosen": 2, "highest": 1}


@pytest.mark.parametrize("name", GAMES)
@pytest.mark.parametrize("estimator", ["monte_carlo", "temporal_difference"])
def test_with_the_best_policy_and_a_true_critic_the_targets_are_the_exact_values(name, estimator, base, tmp_path):
    game, spec = GAMES[name], spec_of(base, {"nlrl.game": name, "nlrl.rollouts": 300, "max_new_tokens": 1})
    loop = ActorCritic(zerorl.Experiment(spec, tmp_path / "run"))

    loop.acting = loop.judging = Player(loop, lambda state: best_move(game, state))
    loop.rng = Random(0)
    pairs = list(dict.fromkeys(pair for seed in range(4) for pair in game.random_turns(Random(seed))))[:8]
    targets = map(verdict, loop.writer.assess(getattr(loop, estimator)(pairs)))
    assert list(targets) == pytest.approx([game.value(*pair) for pair in pairs], abs=0.11)
    assert loop.agreement(0) == pytest.approx(
        {"critic/best_move": 1, "critic/readable": 1, "critic/error": 0}, abs=1e-3
    )


def test_with_a_true_critic_a_random_actor_is_taught_the_best_moves(base, tmp_path):
    loop = ActorCritic(zerorl.Experiment(spec_of(base, {"nlrl.candidates": 100}), tmp_path / "run"))
    rng, taught = Random(0), {}
    loop.acting = Player(loop, lambda state: rng.choice(NOUGHTS.moves(state)))
    loop.judging, loop.tune = Player(loop, None), taught.__setitem__
    loop.iterate(1)
    assert len(taught[loop.actor]) > 10
    for asked, move in taught[loop.actor]:
        state = ASKED.fullmatch(asked)[1]
        assert NOUGHTS.value(state, move) == pytest.approx(NOUGHTS.value(state), abs=1e-3)
    assert {verdict(text) for _, text in taught[loop.critic]} == {0, 0.5, 1}


class Memory(Player):
    """A student that cannot generalize: it repeats the latest texts that it was taught, or else guesses."""

    def __init__(self, loop):
        super().__init__(loop, None)
        self.rng, self.taught = Random(0), {}

    def generate(self, prompts, sampling, *_):
        self.explores = sampling.temperature > 0
        return super().generate(prompts)

    def reply(self, asked):
        state, move = ASKED.fullmatch(asked).groups()
        if move:
            return self.taught.get(asked, "Chance of winning: 0%")
        is_guess = asked not in self.taught or (self.explores and self.rng.random() < 0.3)
        return self.rng.choice(self.game.moves(state)) if is_guess else self.taught[asked]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["mc", "td"])
def test_with_the_exact_writer_the_whole_loop_learns_to_cross_the_lake(estimator, base, tmp_path):
    settings = {"game": "frozen-lake", "estimator": estimator, "games": 100, "rollouts": 5, "replay": 1}
    loop = ActorCritic(zerorl.Experiment(spec_of(base, {"nlrl": settings}), tmp_path / "run"))
    loop.acting, loop.judging = Memory(loop), Memory(loop)
    loop.tune = lambda learner, examples: (loop.acting if learner is loop.actor else loop.judging).taught.update(
        examples
    )

    def win_rate():
        games = loop.task.rollout(loop.acting, loop.task.sets["heldout"].kept * 40, 1, Sampling(2, 0.0))
        return fmean(game.verdict.correct for game in games)

    before = win_rate()
    for step in range(1, 13):
        loop.iterate(step)
    assert before < 0.1 < 0.5 < win_rate()


def test_tuning_teaches_the_critic_its_texts_and_leaves_the_actor_alone(base, tmp_path):
    spec = spec_of(base, {"nlrl": {"epochs": 60, "learning_rate": 3e-3, "examples_per_update": 2}})
    loop, (empty,) = ActorCritic(zerorl.Experiment(spec, tmp_path / "run")), NOUGHTS.starts
    texts = {(empty, "1"): "Chance of winning: 90%", (empty, "2"): "Chance of winning: 20%"}
    loop.rng = Random(0)
    before = loop.propose([empty] * 20)
    loop.tune(loop.critic, [(question(*pair), text) for pair, text in texts.items()])
    assert loop.assess(list(texts)) == texts
    loop.rng = Random(0)
    assert loop.propose([empty] * 20) == before


def test_an_interrupted_run_ends_as_an_unbroken_one(base, tmp_path, monkeypatch):
    spec, iterate = spec_of(base, {"nlrl.estimator": "td"}), ActorCritic.iterate

    def breaking(self, step):
        metrics = iterate(self, step)
        if step == 2:
            raise KeyboardInterrupt
        return metrics

    with monkeypatch.context() as patch:
        patch.setattr(ActorCritic, "iterate", breaking)
        with pytest.raises(KeyboardInterrupt):
            zerorl.run(spec, tmp_path / "run")
    assert untimed(zerorl.run(spec, tmp_path / "run").path) == untimed(zerorl.run(spec, tmp_path / "whole").path)


def test_a_server_can_write_and_what_cannot_be_read_is_counted(base, tmp_path):
    def answer(body):
        request = body["messages"][-1]["content"]
        return "<b>Good</b>. Chance of winning: 70%" if "the game was won" in request else "I cannot say."

    with closing(Scripted(answer, ["writer"])) as server:
        run = zerorl.run(
            spec_of(base, {"nlrl.writer": server.url, "nlrl.steps": 1, "nlrl.games": 64}), tmp_path / "run"
        )
    last, requests = run.metrics.iloc[-1], [body["messages"][-1]["content"] for body in server.bodies]
    assert 0 < last["nlrl/readable"] == sum("the game was won" in text for text in requests) < last["nlrl/assessments"]
    assert last["nlrl/chosen"] == 0
    assert "<b>Good" not in (run.path / "report.html").read_text()


def test_ppo_plays_the_same_game(base, tmp_path):
    settings = {"stages": "grpo", "recipe": "ppo", "grpo.steps": 1, "nlrl.game": "frozen-lake"}
    run = zerorl.run(spec_of(base, settings), tmp_path / "run")
    assert "1 PPO step" in repr(run) or "solves almost nothing" in repr(run)
    assert run.metrics["train/value_loss"].iloc[-1] > 0


def test_mistakes_are_named(base, tmp_path):
    for changes, message in [({"nlrl.game": None}, "needs nlrl.game"), ({"eval.sets": "gsm8k"}, "no other eval.sets")]:
        with pytest.raises(ZerorlError, match=message):
            zerorl.run(spec_of(base, changes), tmp_path / "run")


@pytest.mark.slow
def test_the_notebook(base, tmp_path):
    text = shown("17_nlrl.ipynb", tmp_path, estimator="td", overrides=SMALL | {"model": str(base)})
    assert not lacking(text, "critic/best_move", "Assess the move 1:", "(exactly 99%)")


@pytest.mark.slow
def test_the_study_labels_its_control(base, tmp_path):
    study = zerorl.ablate("nlrl", tmp_path / "study", SMALL | {"model": base, "grpo.steps": 1, "seeds": [0]})
    turns = sum(len(game.turns) for game in RunFolder(study.runs["ppo"][0].path).episodes(1, "train", "training"))
    assert f"ppo {turns:,}, language-mc" in (study.path / "report.html").read_text()
    assert set(study.table("critics").Writer) == {"exact (a control)"}
    assert "a control of the loop" in (study.path / "report.html").read_text()


@pytest.mark.slow
def test_the_study_of_writers_says_that_one_has_failed(guesser, tmp_path, monkeypatch):
    monkeypatch.setenv("ZERORL_CACHE", str(tmp_path / "cache"))
    settings = SMALL | {"pretrain": TINY_WRITER, "arms.model.nlrl.writer": guesser, "seeds": [0]}
    study = zerorl.ablate("nlrl-writers", tmp_path / "study", settings)
    assert study.table("critics")["Within 10 points of the evidence"].tolist() == [1, 0]
    assert "The writer in “model” fails: 0% of its" in (study.path / "report.html").read_text()


def test_the_writers_lessons_follow_from_their_requests_and_tell_nothing_of_good_play():
    spec, best_moves, chance_level = PretrainSpec(corpus="boards-and-writing", problems_per_step=400), [], []
    for ((request, reply),) in (page for page in spec.text.pages(spec, 1) if page[0][0].startswith("Question:")):
        if listed := dict(re.findall(r"Move (\w+): (.*)", request)):
            move = reply.removeprefix(" Best move: ").removesuffix("<|endoftext|>")
            assert verdict(listed[move]) == max(map(verdict, listed.values()))
            game, state = LAKE if "lake" in request else NOUGHTS, re.search(r"(?s)is:\n(.*?)\nMove ", request)[1]
            is_best = {one: game.value(state, one) == max(game.value(state, m) for m in listed) for one in listed}
            best_moves.append(is_best[move])
            chance_level.append(sum(is_best.values()) / len(listed))
        else:
            tries = [verdict(line) or line.endswith("won.") for line in re.findall(r"Try \d+: (.*)", request)]
            assert verdict(reply) == pytest.approx(sum(tries) / len(tries), abs=0.0501)
    assert sum(best_moves) / 300 == pytest.approx(sum(chance_level) / 300, abs=0.06)


@pytest.mark.slow
def test_a_testbed_base_can_be_its_own_writer(tmp_path, monkeypatch):
    monkeypatch.setenv("ZERORL_CACHE", str(tmp_path / "cache"))
    pretrain = TINY_WRITER | {"corpus": "boards-and-writing"}
    settings = {"pretrain": pretrain, "nlrl.writer": "zerorl:testbed", "nlrl.steps": 1}
    last = zerorl.run(zerorl.load_spec("nlrl", SMALL | settings), tmp_path / "run").metrics.iloc[-1]
    assert last["nlrl/readable"] == last["nlrl/assessments"] > 0
