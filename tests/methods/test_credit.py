"""Replies, tag rewards and advantages, against examples worked out on paper."""

from functools import partial

import pytest

import zerorl
from zerorl.methods.agents.conduct import conduct
from zerorl.methods.agents.credit import tag_is_rewarded, turn_advantages
from zerorl.methods.agents.replies import coso_weights, parse
from zerorl.records import Episode, Move, Problem, Turn, Verdict
from zerorl.train.advantages import assign_advantages


def move(tag, action="go", admissible=True, state=0, thought="look for it"):
    return Move("", state, tag, thought, action, admissible=admissible)


def episode(won, *moves):
    turns = [Turn([1], [2], "", "stop_string", 0.0, move=each) for each in moves]
    verdict = Verdict({True: "correct", False: "wrong", None: "error"}[won], None, "")
    return Episode(Problem("p", "p", ""), 0, turns, verdict, reward=None if won is None else 10.0 * won)


def advantages(episodes, centred=False, **agent):
    settings = {"agent": agent, "grpo.advantage": "centered" if centred else "normalized"}
    spec = zerorl.load_spec("household", settings)
    assign_advantages(episodes, spec.grpo, partial(turn_advantages, spec=spec))
    return pytest.approx([turn.advantage for e in episodes for turn in e.turns], abs=3e-3)


@pytest.mark.parametrize(
    ("text", "tag", "action"),
    [
        (" <explore>a < b</explore>\n<action> Go  to\nsink </action>", "explore", "go to sink"),
        ("<action>go</action>", None, "go"),
        ("<explore> </explore><action>go</action>", None, "go"),
        ("<think>hm</think><action>go</action>", None, "go"),
        ("<explore>a</monitor><action>go</action>", None, "go"),
        ("<planning>a</planning><explore>b</explore><action>go</action>", None, "go"),
        ("<explore>a</explore><action>go</action><action>run</action>", None, "go"),
        ("<action>go</action><explore>a</explore>", None, "go"),
        ("<explore>找</explore><action>go</action>", None, "go"),
        ("<explore>a</explore><action> </action>", None, None),
        ("<explore>a</explore><action>go", None, None),
    ],
)
def test_a_reply_is_one_thought_and_one_action(text, tag, action):
    assert parse(text, "meta")[::2] == (tag, action)


def test_react_has_its_own_tag():
    assert parse("<think>hm</think><action>go</action>", "react") == ("think", "hm", "go")
    assert parse("<explore>hm</explore><action>go</action>", "react").tag is None


def test_outcome_grpo_compares_all_turns_and_leaves_out_a_failed_environment():
    def group():
        return [episode(True, move("planning")), episode(False, move("planning"), move(None), move("monitor"))]

    # Scores 10, 0, -0.1, 0: mean 2.475, sample deviation 5.017.
    assert advantages(group(), centred=True) == [7.525, -2.475, -2.575, -2.475]
    assert advantages([*group(), episode(None, move("planning"))]) == [1.5, -0.4933, -0.5133, -0.4933, 0]


def test_gigpo_adds_the_discounted_return_among_turns_in_one_state():
    quick = episode(True, move("monitor", state=0), move("monitor", state=1))
    slow = episode(True, move("monitor", state=0), move("monitor", state=2), move("monitor", state=1))
    lost = episode(False, move("monitor", state=0))
    # Outcomes: five of 10 and a 0, so +5/3 and -25/3. Returns in state 0: 5, 2.5 and 0. In state 1: 10 and 10.
    expected = [5 / 3 + 2.5, 5 / 3, 5 / 3, 5 / 3, 5 / 3, -25 / 3 - 2.5]
    assert advantages([quick, slow, lost], centred=True, method="gigpo", discount=0.5) == expected
    assert [m.step_reward for m in slow.moves] == [2.5, 5, 10]


def test_rlvmr_adds_the_tag_reward_among_turns_with_one_tag():
    won = episode(True, move("planning", "a"), move("explore", "b"), move("monitor", "c"))
    lost = episode(False, move("planning", "a"), move("explore", "a"), move("explore", "d"))
    # Outcomes: +-5 over sqrt(30). Planning 1, 0: +-0.7071. Explore 1, 0, 1: 0.5774, -1.1547, 0.5774.
    out = 0.9129
    expected = [out + 0.3536, out + 0.2887, out, -out - 0.3536, -out - 0.5774, -out + 0.2887]
    assert advantages([won, lost], method="rlvmr", step_weight=0.5) == expected
    assert [m.step_reward for m in won.moves + lost.moves] == [1, 1, 0, 0, 0, 1]


BAD = move("monitor", "fly", admissible=False)


@pytest.mark.parametrize(
    ("now", "earlier", "published", "strict"),
    [
        pytest.param(move("planning"), [], True, True, id="a plan in a won episode"),
        pytest.param(move("explore"), [move("explore", "other")], True, True, id="a new action"),
        pytest.param(move("explore"), [move("monitor")], False, False, id="an old action"),
        pytest.param(move("reflection"), [BAD], True, True, id="a correction"),
        pytest.param(move("reflection"), [move(None, "other")], True, True, id="a mended format"),
        pytest.param(move("reflection", "fly"), [BAD], False, False, id="the same mistake"),
        pytest.param(move("reflection"), [move("monitor", "other")], False, False, id="nothing to correct"),
        pytest.param(move("monitor"), [], False, False, id="monitoring"),
        pytest.param(move("explore", "xyzzy", False), [], True, False, id="loophole: nonsense explores"),
        pytest.param(move("explore"), [move(None)], True, False, id="loophole: a malformed try is forgotten"),
        pytest.param(move("reflection"), [], True, False, id="loophole: reflection on turn 1"),
        pytest.param(move("reflection", "swim", False), [BAD], True, False, id="loophole: another bad action"),
        pytest.param(move("explore", thought="."), [], True, False, id="loophole: an empty thought"),
        pytest.param(move("explore", "go to bed", thought="Go to bed."), [], True, False, id="loophole: an echo"),
    ],
)
def test_tag_rewards(now, earlier, published, strict):
    assert [tag_is_rewarded(now, earlier, True, rules) for rules in (False, True)] == [published, strict]


@pytest.mark.parametrize(("rules", "lone"), [("published", 1), ("strict", 0)])
def test_loophole_a_tag_used_once_keeps_its_reward(rules, lone):
    group = [episode(False, move("explore")), episode(False, move("monitor"))]
    assert advantages(group, method="rlvmr", rules=rules) == [lone, 0]


@pytest.mark.parametrize(("rules", "size"), [("published", 0.7061), ("strict", 0.05)])
def test_loophole_among_failures_the_format_penalty_is_blown_up(rules, size):
    assert advantages([episode(False, move("monitor")), episode(False, move(None))], rules=rules) == [size, -size]


def test_coso_weighs_the_tokens_that_decide_the_action():
    tokens = ["<explore>", "sink", "</explore><", "action", ">go", " ", " to", " sink", "</", "action>"]
    assert coso_weights(tokens) == [0, 0, 0, 0, 0, 0, 5, 5, 0, 0]
    assert coso_weights(tokens[:-1]) == [0] * 9


def test_conduct_counts_each_fault_apart():
    again = move("monitor")
    again.repeated = True
    figures = conduct([episode(False, move(None, None, False), BAD, again), episode(True, move("planning"))])
    faults = {"malformed": 0.25, "inadmissible": 0.25, "repeated": 0.25}
    assert figures == {"turns": 2, **faults, "tag/monitor": 0.5, "tag/planning": 0.25}
