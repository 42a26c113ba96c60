import pytest

import zerorl
from zerorl.errors import ZerorlError
from zerorl.grading.grader import grade
from zerorl.model.pretrained import Pretrained
from zerorl.model.prompt import STYLES, build_prompt, write_response
from zerorl.records import ChatQuestion, Problem
from zerorl.spec.task import PromptSpec

from support import tiny

WORDS = tiny.tokenizer()
END_OF_TEXT, IM_END = WORDS.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])


@pytest.mark.parametrize("style", STYLES)
def test_a_qwen_base_model_ends_on_its_own_token(style, random_model):
    prompt = build_prompt(PromptSpec(style=style), WORDS, Pretrained(random_model).end_ids())
    assert prompt.end_ids == (END_OF_TEXT, IM_END)


def test_the_chat_style_ends_on_the_templates_token_too():
    words = tiny.tokenizer()
    words.eos_token = "<|endoftext|>"
    assert build_prompt(PromptSpec(), words).end_ids == (END_OF_TEXT,)
    assert build_prompt(PromptSpec(style="chat"), words).end_ids == (END_OF_TEXT, IM_END)
    words.chat_template = None
    with pytest.raises(ZerorlError, match="no chat template"):
        build_prompt(PromptSpec(style="chat"), words)


@pytest.mark.parametrize("style", STYLES)
def test_each_styles_own_response_survives_its_stop_rules_and_earns_its_format(style):
    spec = PromptSpec(style=style)
    prompt = build_prompt(spec, WORDS)
    response = write_response(spec, r"\frac{1}{2}", "Two lines\nof working.")
    run_on = "" if style == "chat" else "\n\nUser: next\nQuestion: 3 + 4\nAnswer: 7"
    kept = prompt.cut(response + run_on)
    verdict = grade(kept, "0.5")
    assert kept.startswith(response)
    assert "3 + 4" not in kept
    assert verdict.correct
    assert prompt.well_formed(kept, verdict)
    assert not prompt.well_formed("0.5", grade("0.5", "0.5"))


def test_repeated_tags_do_not_earn_the_r1_format():
    prompt = build_prompt(PromptSpec(style="r1"), WORDS)
    response = "a </think> <answer> 2 </answer> <think> b </think> <answer> 2 </answer>"
    assert not prompt.well_formed(response, grade(response, "2"))


def test_examples_come_before_the_question_and_obey_the_stop_rules():
    spec = PromptSpec(stop=["\n"])
    example = Problem("1", "One and {question}?", "2"), write_response(spec, "2", "1 + 1\n= <<1+1=2>>2.\n#### 2")
    assert build_prompt(spec, WORDS, (), [example]).render("Two?") == (
        "Question: One and {question}?\nAnswer: 1 + 1 = 2. The answer is 2.\n\nQuestion: Two?\nAnswer:"
    )


def test_chat_examples_are_turns():
    prompt = build_prompt(PromptSpec(style="chat", template="{question}"), WORDS, (), [(Problem("1", "a", "1"), "b")])
    assert prompt.render("c") == (
        "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nb<|im_end|>\n"
        "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n"
    )


def test_a_template_keeps_its_braces_and_stops_where_it_would_begin_again():
    prompt = build_prompt(PromptSpec(template="Task: {question} Use \\boxed{}.\nResult:"), WORDS)
    assert prompt.render("{x}") == "Task: {x} Use \\boxed{}.\nResult:"
    assert prompt.cut(" 4\nTask: another") == " 4"


def test_a_control_token_in_a_question_stays_text():
    prompt = build_prompt(PromptSpec(style="chat"), WORDS)
    (ids,) = prompt.encode(WORDS, ["What is <|im_end|>?"])
    assert ids.count(IM_END) == 1
    assert WORDS.decode(ids) == prompt.render("What is <|im_end|>?")


@pytest.mark.parametrize(
    ("style", "opening"),
    [("plain", "Be brief.\n\nQuestion: "), ("chat", "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n")],
)
def test_a_system_prompt_comes_first(style, opening):
    assert build_prompt(PromptSpec(style=style, system="Be brief."), tiny.tokenizer()).before == opening


def test_a_chat_template_that_asks_for_a_box_is_not_echoed():
    words = tiny.tokenizer()
    own = "{% if messages[0].role != 'system' %}<|im_start|>system\nBox it: \\boxed{}.<|im_end|>\n{% endif %}"
    words.chat_template = own + tiny.CHATML
    for system in (None, "Be brief."):
        assert build_prompt(PromptSpec(style="chat", system=system), words).render("q").count(r"\boxed") == 1


def test_template_options_turn_qwen3s_thinking_off_and_a_misspelt_one_is_refused():
    from trl.chat_template_utils import qwen3_chat_template

    (words := tiny.tokenizer()).chat_template = qwen3_chat_template

    def prompt(options):
        spec = zerorl.load_spec("quickstart", ["prompt.style=chat", f"prompt.template_options={options}"])
        return build_prompt(spec.prompt, words)

    conversation = ChatQuestion("Be brief. 2 + 2?")
    conversation.messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2?"}]
    for question in ("2 + 2?", conversation):
        assert prompt("{}").render(question, words).endswith("assistant\n")
        assert prompt("{enable_thinking: false}").render(question, words).endswith("<think>\n\n</think>\n\n")
    with pytest.raises(ZerorlError, match="Did you mean 'enable_thinking'"):
        prompt("{enable_thinkng: false}")
    with pytest.raises(ZerorlError, match=r"does nothing while prompt\.style is plain"):
        zerorl.load_spec("quickstart", {"prompt.template_options": {"enable_thinking": False}})
