"""The actor-critic loop. The actor is the run's policy, and the critic begins as a copy of it."""

import time
from functools import partial
from random import Random
from statistics import fmean

import torch

from zerorl import Experiment, steps
from zerorl.extend import Episode, Problem, Turn, derive
from zerorl.extend.running import Sampling, Writer, build, encode_text, training_metrics
from zerorl.extend.system import read_lines, say, write_lines
from zerorl.extend.training import Learner
from zerorl.methods.nlrl import EXACT
from zerorl.methods.nlrl.boards import ENDS
from zerorl.methods.nlrl.corpus import question
from zerorl.methods.nlrl.task import BoardTask, move_in
from zerorl.methods.nlrl.writers import Evidence, ExactWriter, ModelWriter, Options, Pair, Sequel, audit, verdict

PROBED_GAMES = 60


def run_nlrl(experiment: Experiment) -> None:
    loop, folder, spec = ActorCritic(experiment), experiment.folder, experiment.spec
    folder.rewind(done := loop.actor.load(folder.checkpoint))
    if done:
        loop.critic.load(folder.by_step("assessments", done) / "critic.pt")
    else:
        folder.amend(loop.agreement(0))
    for step in range(done + 1, spec.nlrl.steps + 1):
        row = {"step": step} | loop.iterate(step) | loop.agreement(step)
        folder.log(row | (experiment.evaluate(step) if step % spec.eval.every == 0 or step == spec.last_step else {}))
        loop.critic.save(folder.by_step("assessments", step) / "critic.pt", step)
        loop.actor.save(folder.checkpoint, step)
        (folder.by_step("assessments", step - 1) / "critic.pt").unlink(missing_ok=True)
        say(f"NLRL {step}/{spec.nlrl.steps}: won {row['train/accuracy']:.0%}")
        experiment.track()


class ActorCritic:
    def __init__(self, experiment: Experiment) -> None:
        assert isinstance(experiment.task, BoardTask)
        self.spec, self.folder, self.task = spec, folder, task = experiment.spec, experiment.folder, experiment.task
        self.settings, self.game = spec.nlrl, task.game
        adamw = partial(torch.optim.AdamW, lr=spec.nlrl.learning_rate, weight_decay=0.0, fused=True)
        self.actor, self.critic = (
            Learner(policy, adamw, batch_tokens=spec.batch_tokens, max_new_tokens=spec.max_new_tokens)
            for policy in (experiment.policy, steps.load_policy(spec))
        )
        self.acting, self.judging = (steps.LocalGenerator(learner.policy) for learner in (self.actor, self.critic))
        self.writer: ExactWriter | ModelWriter = ExactWriter()
        if spec.nlrl.writer != EXACT:
            own = build.teacher(spec, spec.nlrl.writer)
            write = Writer(own, partial(steps.load_policy, own), folder.path)
            greedily = Sampling(spec.nlrl.assessment_tokens, 0.0)
            self.writer = ModelWriter(task.game.rules, partial(write, sampling=greedily))

    def iterate(self, step: int) -> dict[str, float]:
        settings, began, self.rng = self.settings, time.perf_counter(), Random(derive("nlrl", self.spec.seed, step))
        games = self.play(self.rng.choices(self.game.starts, k=settings.games))
        self.folder.write_episodes(step, "train", "training", games)
        pairs = list(dict.fromkeys((m.observation, str(m.action)) for g in games for m in g.moves if m.admissible))

        # Policy evaluation: the writer assesses each move that was played, and the critic learns to write the same.
        evidence = self.monte_carlo(pairs) if settings.estimator == "mc" else self.temporal_difference(pairs)
        texts = dict(zip(evidence, self.writer.assess(evidence), strict=True))
        targets = [{"question": question(*pair), "text": t, "verdict": verdict(t)} for pair, t in texts.items()]
        write_lines(self.folder.by_step("assessments", step) / "targets.jsonl", targets)
        recent = [self.folder.by_step("assessments", past) for past in range(step, 0, -1)][: settings.replay]
        replayed = [row for folder in recent for row in read_lines(folder / "targets.jsonl", "verdict")]
        self.tune(self.critic, [(row["question"], row["text"]) for row in replayed if row["verdict"] is not None])

        # Policy improvement: the writer chooses among the policy's own proposals, and the policy learns the choice.
        options = self.options(list(dict.fromkeys(state for state, _ in pairs)))
        choices = dict(zip(options, self.writer.choose(options), strict=True))
        self.tune(self.actor, [(question(state), move) for state, move in choices.items() if move])

        counts = audit(evidence, texts, options, choices)
        counts["moves"] = sum(len(g.turns) for g in games) + sum(1 + len(s.turns) for e in evidence.values() for s in e)
        metrics = training_metrics(games) | {f"nlrl/{name}": count for name, count in counts.items()}
        return metrics | {"time/step": time.perf_counter() - began}

    def monte_carlo(self, pairs: list[Pair]) -> Evidence:
        """Each move is tried again several times, and the policy plays those games to their ends."""
        tries = self.try_again(pairs)
        games = iter(self.play([following for _, following in tries if following not in ENDS]))
        evidence: Evidence = {pair: [] for pair in pairs}
        for pair, following in tries:
            moves = [] if following in ENDS else next(games).moves
            turns = [(move.observation, str(move.action)) for move in moves]
            evidence[pair].append(Sequel(turns, moves[-1].result if moves else following))
        return evidence

    def temporal_difference(self, pairs: list[Pair]) -> Evidence:
        """Each try goes only as far as the policy's next move, and the critic says what that one is worth."""
        tries = self.try_again(pairs)
        next_turns = self.propose([following for _, following in tries if following not in ENDS])
        assessments, turns = self.assess(next_turns), iter(next_turns)
        evidence: Evidence = {}
        for pair, following in tries:
            turn = None if following in ENDS else next(turns)
            if last_word := assessments.get(turn) if turn else following:
                evidence.setdefault(pair, []).append(Sequel([turn] if turn else [], last_word))
        return evidence

    def options(self, states: list[str]) -> Options:
        found: Options = {}
        proposals = self.propose([state for state in states for _ in range(self.settings.candidates)])
        for (state, move), assessment in self.assess(proposals).items():
            found.setdefault(state, {})[move] = assessment
        return found

    def agreement(self, step: int) -> dict[str, float]:
        """The critic's verdicts against the exact values of the best play, in the positions of some random games."""
        game, rng = self.game, Random(0)
        states = dict.fromkeys(state for _ in range(PROBED_GAMES) for state, _ in game.random_turns(rng))
        texts = self.assess(pairs := [(state, move) for state in states for move in game.moves(state)])
        said = {pair: verdict(texts.get(pair, "")) for pair in pairs}
        rows = [{"question": question(*p), "text": texts.get(p, ""), "exact": game.value(*p)} for p in pairs]
        write_lines(self.folder.by_step("assessments", step) / "critic.jsonl", rows)
        agreed = []
        for state in states:  # A tie is shared, so a critic that says nothing scores as a random player does.
            top = max(said[state, move] or 0 for move in game.moves(state))
            favoured = [move for move in game.moves(state) if (said[state, move] or 0) == top]
            agreed.append(fmean(game.value(state, move) > game.value(state) - 0.01 for move in favoured))
        errors = [abs(chance - game.value(*pair)) for pair, chance in said.items() if chance is not None]
        metrics = {"critic/best_move": fmean(agreed), "critic/readable": len(errors) / len(pairs)}
        return metrics | ({"critic/error": fmean(errors)} if errors else {})

    def try_again(self, pairs: list[Pair]) -> list[tuple[Pair, str]]:
        return [(pair, self.game.step(*pair, self.rng)) for pair in pairs for _ in range(self.settings.rollouts)]

    def play(self, states: list[str]) -> list[Episode]:
        problems = [Problem(f"game/{number}", state, "") for number, state in enumerate(states)]
        return self.task.rollout(self.acting, problems, 1, self.sampling())

    def propose(self, states: list[str]) -> list[Pair]:
        turns = self.task.ask(self.acting, [question(state) for state in states], self.sampling())
        return [(state, move_in(turn.text)) for state, turn in zip(states, turns, strict=True)]

    def assess(self, pairs: list[Pair]) -> dict[Pair, str]:
        """The critic's assessments of the moves that are allowed. One that ends in no verdict is left out."""
        legal = [(state, move) for state, move in dict.fromkeys(pairs) if move in self.game.moves(state)]
        greedily = Sampling(self.settings.assessment_tokens, 0.0)
        turns = self.task.ask(self.judging, [question(*pair) for pair in legal], greedily)
        return {pair: t.text.strip() for pair, t in zip(legal, turns, strict=True) if verdict(t.text) is not None}

    def sampling(self) -> Sampling:
        return Sampling(self.spec.max_new_tokens, 1.0, self.rng.getrandbits(63))

    def tune(self, learner: Learner, examples: list[tuple[str, str]]) -> None:
        """Supervised learning on questions and their answers."""
        prompt, tokenizer, size = self.task.prompt, self.task.tokenizer, self.settings.examples_per_update
        examples = [one for _ in range(self.settings.epochs) for one in self.rng.sample(examples, len(examples))]
        for first in range(0, len(examples), size):
            turns = []
            for asked, text in examples[first : first + size]:
                ids = [*encode_text(tokenizer, " " * (prompt.style != "chat") + text.strip())]
                ids.append(tokenizer.eos_token_id)
                turns.append(Turn(prompt.encode(tokenizer, [asked])[0], ids, text, "end_token", 0.0))
            learner.imitate(turns)
