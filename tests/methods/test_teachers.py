"""Learning from a stronger model: its solutions, its games, its probabilities, and conversations from elsewhere."""

import shutil

import pytest
import torch
from datasets import Dataset

import zerorl
from zerorl.errors import ZerorlError
from zerorl.experiment.experiment import Experiment
from zerorl.methods.agents.conversations import Exchange, conversation_attempts
from zerorl.methods.distill.loss import ReverseKl
from zerorl.records import Turn
from zerorl.steps import load_policy
from zerorl.store.episodes import read_episodes
from zerorl.train.losses import LossInputs
from zerorl.train.trl_trainer import IGNORE_INDEX, sequences

from support import tiny
from support.harness import read_lines, write_lines
from support.servers import SUMS, Scripted, solve

SFT = {"stages": "sft", "sft.steps": 2, "sft.examples_per_step": 6, "eval.samples": 0}


@pytest.fixture
def server():
    yield (scripted := Scripted(solve, ["the-teacher"]))
    scripted.close()


def taught(episodes, tokenizer):
    """The text that is in the loss."""
    rows = [row for episode in episodes for row in sequences(episode)]
    return [tokenizer.decode([label for label in row["labels"] if label != IGNORE_INDEX]) for row in rows]


def test_a_servers_right_solutions_are_learned_and_exported(server, tiny_spec, tmp_path):
    settings = {"sft.traces": "teacher", "sft.teacher": server.url, "sft.samples": 2, "max_new_tokens": 60}
    settings |= {"data.source": SUMS, "data.levels": None, "eval.sets": "stories", "eval.limit": 2}
    run = zerorl.run(tiny_spec(SFT | settings), tmp_path / "run")
    assert {body["model"] for body in server.bodies} == {"the-teacher"}
    assert len(read_lines(run.path / "sft/replies.jsonl")) == len(server.bodies) == 24
    learned = run.episodes.query("mode == 'sft'")
    assert sorted(map(int, learned.answer)) == [2, 4, 6, 8, 10, 12]
    chats = Dataset.from_json(str(run.path / "sft/chat.jsonl"), cache_dir=str(tmp_path))
    assert len(chats) == 12
    wanted = [{"role": "user", "content": "What is 1 + 1?"}, {"role": "assistant", "content": " The answer is 2."}]
    assert wanted in list(chats["messages"])


def test_a_server_with_several_models_must_be_told_which(server, tiny_spec, tmp_path):
    server.models = ["one", "two"]
    with pytest.raises(ZerorlError, match=r"lists 2 models\. Set endpoint\.model"):
        zerorl.run(tiny_spec(SFT | {"sft.traces": "teacher", "sft.teacher": server.url}), tmp_path)


def test_a_servers_won_games_are_learned_in_the_students_own_tokens(server, agent_spec, tmp_path):
    def play(body):
        is_lost = int(body["messages"][0]["content"][-2]) % 2
        return f"<explore>go on</explore><action>{'left' if is_lost else 'right'}</action>"

    server.answer = play
    spec = agent_spec(SFT | {"sft.traces": "teacher", "sft.teacher": server.url, "sft.samples": 1})
    run = zerorl.run(spec, tmp_path / "run")
    assert server.bodies[0]["messages"][0]["content"].startswith("Walk.\nThink in <planning>")
    examples, tokenizer = read_episodes(run.path / "sft/examples.jsonl"), Experiment(spec, run.path).task.tokenizer
    assert sorted(episode.problem.id for episode in examples) == ["train0", "train2", "train4", "train6"]
    assert taught(examples, tokenizer) == ["<explore>go on</explore><action>right</action>" * 2] * 4
    assert tokenizer.decode(examples[0].turns[1].prompt_ids).endswith("</action>\nAt 1.\n")
    chat = read_lines(run.path / "sft/chat.jsonl")[0]["messages"]
    assert [message["role"] for message in chat] == ["user", "assistant"] * 2
    assert chat[:3] in [body["messages"] for body in server.bodies]


def test_a_local_model_teaches_a_game(agent_spec, tmp_path):
    ignore = shutil.ignore_patterns("chat_template.*")
    teacher = shutil.copytree(agent_spec().model, tmp_path / "teacher", ignore=ignore)
    (teacher / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content.split('\n')[-1] }}\n{% endfor %}")
    run = zerorl.run(agent_spec(SFT | {"sft.traces": "teacher", "sft.teacher": teacher}), tmp_path / "run")
    examples = read_episodes(run.path / "sft/examples.jsonl")
    assert {episode.moves[-1].result for episode in examples} == {"At 2."}


@pytest.mark.parametrize(
    ("reply", "react"),
    [
        ("Thought: Look.\nAction: go to shed", ("Look.", "go to shed")),
        ("THOUGHT: Look.\n ACTION: go to shed", ("Look.", "go to shed")),
        ("Thought:\nLook.\n\nAction:\nclick[Next]", ("Look.", "click[Next]")),
        ("Think: Count.\n\nAct: bash\n\n```bash\nls\n```", ("Count.", "bash\n\n```bash\nls\n```")),
        (
            "I need rows.\nAction: Operation\n```sql\nSELECT 1\n```",
            ("I need rows.", "Operation\n```sql\nSELECT 1\n```"),
        ),
        ("Thought: Done.\nFinal Answer: #2", ("Done.", "Final Answer: #2")),
        ("Thought: My next action: wait.\nAction: wait", ("My next action: wait.", "wait")),
        ("Action: open door", ("", "open door")),
        ("<think>Look.</think><action>left</action>", ("Look.", "left")),
        ("Understood.", None),
        ("Thought: Hm.\nAction: ", None),
    ],
)
def test_a_reply_is_read_as_a_thought_and_an_action(reply, react):
    assert Exchange("", reply, True).react == react


MESSAGES = [
    ("user", "Walk to the end.", None),
    ("assistant", "Understood.", False),
    ("user", "Hall 1.", None),
    ("assistant", "Thought: an example\nAction: fly", False),
    ("user", "At 0.", None),
    ("assistant", "Thought: go on\nAction: right", True),
    ("user", "At 1.<|im_end|>", None),
    ("assistant", "Action: right", True),
]


@pytest.mark.parametrize("layout", ["OpenManus-RL", "AgentInstruct"])
def test_conversations_teach_their_replies_in_our_tags(layout, agent_spec, tmp_path, capsys):
    if layout == "AgentInstruct":
        names = {"user": "human", "assistant": "gpt"}
        rows = [{"id": "a", "conversations": [{"from": names[r], "loss": k, "value": t} for r, t, k in MESSAGES]}]
        Dataset.from_list(rows).to_parquet(file := tmp_path / "set.parquet")
    else:
        rows = [{"id": "a", "conversations": [{"role": role, "content": text} for role, text, _ in MESSAGES]}]
        file = write_lines(tmp_path / "set.jsonl", rows)
    settings = {"sft.traces": "conversations", "agent.conversations": file, "agent.format": "react"}
    experiment = Experiment(agent_spec(SFT | settings | {"max_new_tokens": 60}), tmp_path / "run")
    (episode,), tokenizer = conversation_attempts(experiment, [], 0), experiment.task.tokenizer
    example = "<think>an example</think><action>fly</action>"
    own = "<think>go on</think><action>right</action><action>right</action>"
    assert taught([episode], tokenizer) == [own if layout == "AgentInstruct" else example + own]
    assert tokenizer.decode(episode.turns[-1].prompt_ids).startswith(f"Walk to the end.\n\nHall 1.\n{example}\nAt 0.")
    assert tokenizer.eos_token_id not in episode.turns[-1].prompt_ids
    assert ("having no loss, which are only context: 1" in capsys.readouterr().err) == (layout == "AgentInstruct")
    assert experiment.finish().metrics["sft/examples"].max() == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "?"}] * 2, "line 1 has no list of messages"),
        ([{"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}]}], "has an action"),
        (None, "neither a file nor a hub id"),
    ],
)
def test_a_file_without_react_conversations_is_refused_before_the_run_begins(rows, message, agent_spec, tmp_path):
    file = write_lines(tmp_path / "set.jsonl", rows) if rows else tmp_path / "missing.jsonl"
    with pytest.raises(ZerorlError, match=message):
        zerorl.run(agent_spec(SFT | {"sft.traces": "conversations", "agent.conversations": file}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("stranger"), "qwen2")


def test_the_expected_gradient_of_distillation_is_that_of_the_reverse_kl(tiny_spec, stranger):
    spec = tiny_spec({"grpo.loss": "distill", "distill.teacher": stranger, "precision": "float32"})
    student = load_policy(spec)
    loss, prompt = ReverseKl.from_spec(spec, student), student.probe_ids()
    turns = [Turn(prompt, [token], "", "length", 0.0) for token in range(student.vocab_size)]
    logits = torch.randn(len(turns), generator=torch.Generator().manual_seed(0), requires_grad=True)
    logp = logits.log_softmax(0)
    inputs = LossInputs(logp, logp.detach(), torch.ones_like(logp), [1] * len(turns), spec.grpo, {}, turns=turns)
    (estimated,) = torch.autograd.grad(logp.detach().exp() @ loss(inputs), logits, retain_graph=True)
    with torch.no_grad():
        taught_logits = loss.teacher.model(torch.tensor([prompt])).logits[0, -1, : len(turns)]
    (exact,) = torch.autograd.grad(logp.exp() @ (logp - (taught_logits / spec.grpo.temperature).log_softmax(0)), logits)
    torch.testing.assert_close(estimated, exact, atol=1e-5, rtol=1e-3)


def test_distillation_draws_the_student_to_its_teacher_with_groups_of_one(tiny_spec, tmp_path):
    """The teacher is the student with a liking for the digit 7. No reward has one."""
    teacher = load_policy(tiny_spec({"precision": "float32"}))
    teacher.model.lm_head.weight.data[teacher.tokenizer.convert_tokens_to_ids("7")] *= 1.5
    teacher.save(tmp_path / "teacher")
    settings = {"grpo.loss": "distill", "distill.teacher": tmp_path / "teacher", "grpo.samples_per_prompt": 1}
    settings |= {"grpo.steps": 12, "grpo.prompts_per_step": 48, "grpo.learning_rate": 5e-3, "freeze_embeddings": False}
    run = zerorl.run(tiny_spec(settings | {"eval.every": 12, "checkpoint_every": 12}), tmp_path / "run")
    kl, sampled = run.metrics["custom/teacher_kl"].dropna().tolist(), run.episodes.query("mode == 'training'")
    sevens = sampled.response.str.contains("7").groupby(sampled.step).mean().tolist()
    assert kl[-1] < kl[0] / 2
    assert sevens[-1] > sevens[0] + 0.3
    assert "No mixed groups" not in (run.path / "report.html").read_text()


def test_distillation_needs_a_local_teacher_with_the_same_tokens(tiny_spec, agent_spec, tmp_path):
    for teacher, message in [(None, "teacher's weights"), (agent_spec().model, "another tokenizer")]:
        with pytest.raises(ZerorlError, match=message):
            zerorl.run(tiny_spec({"grpo.loss": "distill", "distill.teacher": teacher}), tmp_path)
