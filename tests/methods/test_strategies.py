"""Each strategy on small trees whose values are known."""

from random import Random

import pytest

from zerorl.methods.search.strategies import STRATEGIES, search
from zerorl.methods.search.tree import State, Tree, run_together
from zerorl.records import Problem, Verdict

COST = 10
GUIDED = [name for name in STRATEGIES if name != "vote"]
# The step that is drawn first and most often leads nowhere good. A name without children is an answer.
TRAP = {"": ["a", "a", "b"], "a": ["a1", "a1", "a2"], "b": ["b1", "b2"]}
VALUES = {"": 0.5, "a": 0.3, "b": 0.8, "a1": 0.1, "a2": 0.2, "b1": 0.3, "b2": 0.9}


class World:
    """The k-th step from a state is the k-th of its children, round and round."""

    def __init__(self, children=TRAP, values=VALUES, keys=None, costs=None):
        self.children, self.costs, self.batches = children, costs or {}, []
        self.states = {
            name: State(Problem("", "", ""), [], [], name, (keys or {}).get(name, name), name not in children, None, v)
            for name, v in values.items()
        }

    def draw(self, asked):
        self.batches.append(len(asked))
        for state, number in asked:
            assert number == len(state.draws)
            options = self.children[state.text]
            name = options[number % len(options)]
            state.draws.append((self.states[name], self.costs.get(name, COST)))

    def tree(self, budget, branching=3):
        return Tree(self.states[""], budget, COST, 2 * COST, branching)

    def solve(self, strategy, budget, **more):
        tree = self.tree(budget, **more)
        (chosen,) = run_together([search(strategy, tree)], self.draw)
        return chosen and chosen.state.text, tree


@pytest.mark.parametrize("strategy", GUIDED)
def test_a_verifier_leads_to_the_best_answer_and_a_vote_to_the_commonest(strategy):
    assert World().solve(strategy, 200)[0] == "b2"
    assert World().solve("vote", 200)[0] == World().solve("sample", 200)[0] == "a1"


@pytest.mark.parametrize("strategy", ["beam", "graph", "dfsdt", "mcts", "q_star"])
def test_a_tree_search_gets_there_sooner_than_independent_attempts(strategy):
    def least(strategy):
        return next(budget for budget in range(10, 500, 10) if World().solve(strategy, budget)[0] == "b2")

    assert least(strategy) < least("best_of_n") == 120


def random_world(seed):
    rng, children, values = Random(seed), {}, {}
    names = [""]
    for name in names:
        values[name] = rng.random()
        if len(name) < 5 and (not name or rng.random() < 0.7):
            children[name] = [name + rng.choice("abc") for _ in range(4)]
            names += dict.fromkeys(children[name])
    return World(children, values, {n: rng.randrange(3) for n in names}, {n: rng.randint(1, COST) for n in names})


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_token_is_charged_and_the_budget_holds(strategy):
    for seed in range(60):
        world, budget = random_world(seed), Random(seed).randint(1, 300)
        chosen, tree = world.solve(strategy, budget)
        drawn = sum(tokens for state in world.states.values() for _, tokens in state.draws)
        seen = sum(node.count * world.costs[node.state.text] for node in tree.nodes)
        assert seen <= tree.spent == min(budget, drawn) > drawn - COST
        assert tree.spent == budget or strategy in ("dfsdt", "q_star")
        assert chosen or budget < 5 * COST


def test_searches_share_their_steps_and_batches_and_choose_as_they_would_alone():
    trials = [(strategy, budget) for strategy in STRATEGIES for budget in (40, 200)]
    for seed in range(10):
        alone, world = [random_world(seed).solve(*trial) for trial in trials], random_world(seed)
        trees = [world.tree(budget) for _, budget in trials]
        together = run_together([search(s, tree) for (s, _), tree in zip(trials, trees, strict=True)], world.draw)
        assert [node.state.text for node in together] == [chosen for chosen, _ in alone]
        assert [tree.spent for tree in trees] == [tree.spent for _, tree in alone]
        assert 2 * len(world.batches) < sum(world.batches) < sum(node.draws for t in trees for node in t.nodes) / 2


def test_a_graph_spends_one_place_on_equal_states_and_adds_up_equal_answers():
    children = {"": ["a", "b", "c"], "a": ["x"], "b": ["y"], "c": ["z"]}
    values = {"": 0.5, "a": 0.9, "b": 0.8, "c": 0.7, "x": 0.4, "y": 0.4, "z": 0.6}
    assert [World(children, values, {"b": "a"}).solve(s, 120)[0] for s in ("beam", "graph")] == ["x", "z"]
    assert [World(children, values, {"y": "x"}).solve(s, 500)[0] for s in ("beam", "graph")] == ["z", "x"]


def test_depth_first_backs_out_of_a_dead_end_and_stops_at_the_first_good_answer():
    chosen, tree = World(values=VALUES | {"a": 0.2, "b1": 0.6}).solve("dfsdt", 999)
    assert (chosen, [node.state.text for node in tree.nodes], tree.spent) == ("b1", ["", "a", "a1", "b", "b1"], 50)


def test_q_star_holds_a_bad_step_against_its_whole_path():
    values = VALUES | {"a": 0.1, "a1": 0.95}
    assert [World(values=values).solve(s, 200)[0] for s in ("best_of_n", "q_star")] == ["a1", "b2"]


def test_a_response_without_an_answer_has_no_vote():
    assert World(keys={"a1": None, "b1": "b2"}).solve("vote", 300)[0] == "b1"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_won_game_ends_the_search_and_going_back_is_counted(strategy):
    world = World(values=VALUES | {"a1": 0.99, "b2": 0.0})
    for name in ("a1", "a2", "b1", "b2"):
        world.states[name].verdict = Verdict("correct" if name == "b2" else "wrong", None, "")
    chosen, tree = world.solve(strategy, 160)
    assert (chosen, tree.rewinds > 0, world.solve("sample", 999)[1].rewinds) == ("b2", True, 0)
    assert not tree.open
