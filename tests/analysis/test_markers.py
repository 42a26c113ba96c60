import pytest

from zerorl import ZerorlError, grade, reflections
from zerorl.analysis.markers import PUBLISHED, choose_markers
from zerorl.analysis.reflection import Response, own_hits, rates, turn, with_and_without
from zerorl.records import Problem

PROBLEM = Problem("p", "What is 3 + 4?", "7")


def response(text, problem=PROBLEM, writer=0):
    hits = own_hits(choose_markers(("default",)), text, problem)
    return Response(problem, text, grade(text, problem.answer), 10, writer, hits)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("The waiter awaits. However, they wait 5 minutes, and he has to wait.", []),
        ("A prechecked box; the first term; she will retrieve it; \\verify", []),
        ("Wait, that is off.", [("Wait", "backtracking", "strict")]),
        ("So 8. But wait a second", [("wait", "backtracking", "strict")]),
        ("x = 8 wait, no", [("wait", "backtracking", "strict")]),
        ("**Wait** no", [("Wait", "backtracking", "strict")]),
        ("I DOUBLE CHECKED", [("DOUBLE CHECKED", "verifying", "strict")]),
        ("By re-checking", [("re-checking", "verifying", "strict")]),
        ("That can’t\nbe right", [("can’t\nbe right", "backtracking", "strict")]),
        ("Let me verify it", [("Let me verify", "verifying", "strict")]),
        ("First, add.", [("First", "subgoal", "loose")]),
        ("Add. Alternatively, count.", [("Alternatively", "alternative", "loose")]),
        ("İİİ Hmmm", [("Hmmm", "backtracking", "loose")]),
    ],
)  # fmt: skip
def test_markers_are_whole_words_with_their_places(text, found):
    assert [(text[hit.start : hit.end], hit.behaviour, hit.tier) for hit in reflections(text)] == found


def test_published_lists_and_ones_own():
    assert {name: len(phrases.split(", ")) for name, phrases in PUBLISHED.items()} == {
        "zoo": 7,
        "oat": 9,
        "dr-grpo": 13,
    }
    text = "However, the waiter must wait. Reevaluate; reexamine. Moment mal (sic). 等等我错了"
    assert [hit.marker for hit in reflections(text, "zoo")] == ["however", "wait"]
    assert [hit.marker for hit in reflections(text, "oat")] == ["re-evaluate", "re-examine"]
    own = reflections(text, ["backtracking:moment mal", "(sic)", "等等"])
    assert [(hit.marker, hit.behaviour) for hit in own] == [
        ("moment mal", "backtracking"),
        ("(sic)", "other"),
        ("等等", "other"),
    ]
    with pytest.raises(ZerorlError, match="Markers are words"):
        reflections(text, ", ?")


def test_only_the_models_own_text_counts():
    problem = Problem("p", "Find x, then verify that it is positive.", "7")
    assert not response("We find x, then verify that it is positive. 7", problem).hits
    assert not response("The answer is 7.\nQuestion: Wait, what is 2 + 2?").hits
    assert len(response("<think>Wait, 7.</think> I verify by counting: 7", problem).hits) == 2


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("The answer is 8. Wait, 3 + 4 = 7. The answer is 7.", "wrong to right"),
        (r"First I need to add. \boxed{7}. Let me double-check. No, \boxed{9}", "right to wrong"),
        ("<think>The answer is 7. Let me check: yes.</think> The answer is 7.", "stayed right"),
        ("The answer is 8. Let me check. The answer is 8.", "stayed wrong"),
        ("Start from 3. Wait, add 4. The answer is 7.", "no answer yet"),
        ("The answer is 7.", None),
    ],
)
def test_the_answer_before_a_marker_is_set_against_the_last(text, kind):
    assert turn(response(text), "strict") == kind


def test_markers_on_hard_problems_do_not_pass_for_harm():
    """Marked responses are right less often overall, and more often on any one problem."""
    easy, hard = Problem("e", "easy", "7"), Problem("h", "hard", "7")
    found = [response(text, easy) for text in ["Wait, 7", "7", "7", "7", "1"]]
    found += [response(text, hard) for text in ["Wait, 7", "Wait, 1", "Wait, 1", "Wait, 1", "1"]]
    found += [response("Wait, 1", easy, writer=1)]
    both = with_and_without(found, "strict")
    assert (both.problems, both.with_marker, both.without, both.change.value) == (2, 0.625, 0.375, 0.25)
    assert rates(found[:10], "strict") == (0.5, 0.5, 50)


def test_a_keyword_of_your_own_also_counts_inside_another_phrase():
    found = [hit.marker for hit in reflections("Wait, let me check.", "default,check")]
    assert found == ["wait", "let me check", "check"]
    assert [hit.marker for hit in reflections("Wait, go on.", "default,wait,go,go on")].count("go") == 1
