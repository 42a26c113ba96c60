"""From a spec to its task: problems, evaluation sets and prompts, all checked before weights load."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

from zerorl.analysis.markers import choose_markers
from zerorl.errors import ZerorlError
from zerorl.experiment import build
from zerorl.experiment.few_shot import worked_examples
from zerorl.experiment.problem_sets import load_problem_sets, set_aside
from zerorl.experiment.traces import Student
from zerorl.inference.generator import Sampling
from zerorl.inference.rollout import graded
from zerorl.inference.task import Task
from zerorl.model.prompt import Prompt, build_prompt, write_response
from zerorl.plugins import registry
from zerorl.plugins.loading import running
from zerorl.plugins.methods import installed_methods
from zerorl.plugins.state import keeping_states
from zerorl.problems.filters import draw, limited, without_templates
from zerorl.problems.funnel import Problems
from zerorl.records import Episode, Problem, Turn
from zerorl.rewards.scoring import assign_rewards
from zerorl.spec.run import RunSpec
from zerorl.spec.task import PromptSpec
from zerorl.spec.training import WRITTEN_TRACES

if TYPE_CHECKING:
    from zerorl.model.policy import Policy

MAX_EVALUATED = 2**22
CHECKED = 32  # The number of problems whose known-right answers go through the reward.


def prepare_task(spec: RunSpec, policy: Callable[[], "Policy"] | None) -> Task:
    """`policy` gives the untrained model, and is called only for what is not cached, such as pass rates.

    Without it, the task has passed every check, but lacks what it would have learnt from that model.
    """
    task = checked_task(spec)
    return with_model(task, spec, policy) if policy else by_pass_rate(task, spec, no_model)


def checked_task(spec: RunSpec) -> Task:
    """The task as the spec's files give it, once every check that needs no weights has passed."""
    spec.check_trusted()
    choose_markers(spec.reflection.markers)
    for method in installed_methods():
        method.check(spec)
    if spec.grpo_steps and (spec.processes > 1 or spec.sharded):
        from zerorl.experiment.launcher import check_devices

        check_devices(spec.processes, spec.device)
    with running(spec.user_code, is_check=True):  # This also finds out that every plug-in can be loaded.
        task = with_validation(method_task(spec) or prepare_problems(spec), spec)
    if (responses := spec.eval.samples * max(map(len, task.sets.values()), default=0)) > MAX_EVALUATED:
        raise ZerorlError(
            f"eval.samples asks for {responses:,} responses to one set, and the limit is {MAX_EVALUATED:,}. "
            "Lower it, or set eval.limit."
        )
    if spec.sft_steps and spec.sft.teacher and not spec.sft.teacher_arm:
        teachers_task(task, spec, spec.sft.teacher)
    return task


def method_task(spec: RunSpec) -> Task | None:
    prepare = registry.replacement("task", spec.methods)
    return prepare(spec) if prepare else None


def with_validation(task: Task, spec: RunSpec) -> Task:
    """With `eval.validation`, the only set is drawn from the training problems. Those already lack the other sets'."""
    if not spec.eval.validation:
        return task
    size = min(spec.data.heldout, spec.eval.limit or spec.data.heldout)
    train, validation = set_aside(task.train, task.train, size, spec.data, "validation")
    train = without_templates(train, [("validation", validation)]) if spec.data.drop_templates else train
    return replace(task, train=train, sets={"validation": validation}, loaded=task.loaded or (task.train, task.sets))


def teachers_task(task: Task, spec: RunSpec, teacher: str) -> Task:
    """A teacher is asked through its chat template if it has one, and otherwise as the student is."""
    model = build.pretrained(build.teacher(spec, teacher))
    return task.for_teacher(teacher, *model.prompt(spec.prompt, if_chat=PromptSpec(style="chat")))


def student(task: Task, spec: RunSpec) -> Student:
    return Student(spec.prompt, task.prompt, task.tokenizer, spec.reward.is_strict, spec.max_new_tokens)


def with_model(task: Task, spec: RunSpec, policy: Callable[[], "Policy"]) -> Task:
    with running(spec.user_code, is_check=True):
        return by_pass_rate(task.with_model(policy), spec, policy)


def no_model() -> NoReturn:
    raise ZerorlError("This task needs the untrained model. Pass a function that gives it.")


def problems_of(spec: RunSpec, by_grader: bool = True) -> tuple[Problems, dict[str, Problems]]:
    needs_gold, trains = by_grader and bool(spec.reward.correct), bool(spec.trains or spec.prompt.shots)
    train, sets = load_problem_sets(spec.data, spec.eval.sets, build.pretrained(spec), needs_gold, trains)
    for change in registry.provided("problems", spec.methods):
        train, sets = change(spec, train, sets, needs_gold)
    return train, sets


def prepare_problems(
    spec: RunSpec,
    by_grader: bool = True,
    make_prompt: Callable[..., Prompt] = build_prompt,
    make_task: Callable[..., Task] = Task,
) -> Task:
    """The task of answering `data.source`. Unless it is judged `by_grader`, something else will judge the responses."""
    train, sets = loaded = problems_of(spec, by_grader)
    model = build.pretrained(spec)
    tokenizer, ends = model.tokenizer(), model.end_ids()
    shots, few_shots = (
        worked_examples(train, count, spec.data, spec.prompt, spec.reward.is_strict)
        for count in (spec.prompt.shots, spec.eval.shots)
    )
    prompt = make_prompt(spec.prompt, tokenizer, ends, shots)
    few_shot = [make_prompt(spec.prompt, tokenizer, ends, few_shots[:n]) for n in range(len(few_shots), 0, -1)]
    if shown := {problem for problem, _ in shots}:
        train = train.sift("example", lambda p: "shown in the prompt" if p in shown else None, "Lower prompt.shots.")

    # A probe adds a cue and a second response to the first.
    response_tokens = 2 * spec.eval_max_new_tokens + 8 if spec.reflection.probes else spec.eval_max_new_tokens
    room = model.prompt_room(response_tokens)
    sets = {name: _fitting(problems, prompt, tokenizer, room) for name, problems in sets.items()}
    sets = {name: limited(problems, spec.eval.limit, spec.data.seed) for name, problems in sets.items()}
    if (
        by_grader
        and spec.reward.check
        and spec.grpo_steps
        and (spec.reward.correct or any(spec.reward.custom.values()))
    ):
        check_reward(spec, prompt, tokenizer, draw(train, CHECKED, spec.data.seed))
    task = make_task(train, sets, prompt, tokenizer, tuple(few_shot), room, loaded)
    if spec.sft_steps and spec.sft.traces in WRITTEN_TRACES:
        student(task, spec).worked_solutions(train, spec.sft.traces, 1, spec.seed)
    if choose_sampler := registry.replacement("sampler", spec.methods):
        task = replace(task, usual_sampler=choose_sampler(spec))
    return by_prompt_length(task, spec)


def filtered_by_model(problems: Problems, spec: RunSpec) -> Problems:
    """What `data.max_prompt_tokens` and `data.pass_rate` keep of `problems`."""
    task = by_prompt_length(Task(problems, {}, *build.pretrained(spec).prompt(spec.prompt)), spec)
    return by_pass_rate(task, spec, cache(lambda: build.load_policy(spec))).train


def by_prompt_length(task: Task, spec: RunSpec) -> Task:
    response_tokens = 2 * spec.max_new_tokens + 8 if spec.reflection.probes else spec.max_new_tokens
    room = build.pretrained(spec).prompt_room(response_tokens)
    limit = min(spec.data.max_prompt_tokens or room, room)
    return replace(task, train=_fitting(task.train, task.prompt, task.tokenizer, limit))


def by_pass_rate(task: Task, spec: RunSpec, policy: Callable[[], "Policy"]) -> Task:
    """The problems are played as they will be in training, with any environment or tools."""
    if not spec.data.pass_rate:
        return task
    from zerorl.experiment.identity import acting_plugins, episodes_key
    from zerorl.experiment.pass_rates import pass_rates

    def reward(episodes: list[Episode]) -> None:
        with keeping_states(spec.user_code):
            assign_rewards(episodes, spec, prompt=task.prompt)

    grpo, samples, (low, high) = spec.grpo, spec.data.pass_rate_samples, spec.data.pass_rate
    sampling = Sampling(spec.max_new_tokens, grpo.temperature, spec.data.seed, grpo.top_p, grpo.top_k)
    roles = () if task.train[0].answer else ("reward",)  # Without gold answers, a reward may say what is right.
    key = episodes_key(spec, task.prompt, samples, sampling, roles=roles)
    rates = pass_rates(task, policy, samples, sampling, reward if roles else None, key, acting_plugins(spec, roles))
    kept = task.train.sift(
        "pass rate",
        lambda p: None if low <= rates[p] <= high else f"solved {rates[p]:.0%} of the time",
        f"The rates run from {min(rates.values()):.2f} to {max(rates.values()):.2f}. Widen data.pass_rate.",
    )
    return replace(task, train=kept)


def check_reward(spec: RunSpec, prompt: Prompt, tokenizer: Any, problems: Sequence[Problem]) -> None:
    """Send a right and a wrong answer to each problem down the path that the model's will take."""
    episodes = []
    for group, problem in enumerate(problems):
        right = (problem.solution or "") if problem.numbers else problem.answer
        for answer in (right, "987654") if right else ():
            text = write_response(spec.prompt, answer, boxed=spec.reward.is_strict)
            episodes.append(replace(written_episode(text, problem, prompt, tokenizer), group=group))
    # Controls and length penalties are not meant to prefer right answers.
    others = dict.fromkeys(("random", "majority", "overlong", "repetition", *registry.names("reward")), 0.0)
    plain = spec.model_copy(update={"reward": spec.reward.model_copy(update=others)})
    with keeping_states(spec.user_code):
        assign_rewards(episodes, plain, prompt=prompt)
    pairs = list(zip(episodes[::2], episodes[1::2], strict=True))
    failed = [right for right, wrong in pairs if right.reward is None or right.reward <= (wrong.reward or 0.0)]
    if len(failed) > len(pairs) / 4:
        if unscored := [
            name for name in spec.reward.custom if failed[0].reward is None and name not in failed[0].rewards
        ]:
            raise ZerorlError(
                f"The reward {unscored[0]} returned None for the known-right answer {failed[0].response[:80]!r}.\n"
                "Return a number. If this is meant, set reward.check=false."
            )
        raise ZerorlError(
            f"Known-right answers earn no more than wrong ones on {len(failed)} of {len(pairs)} problems: "
            f"{failed[0].response[:80]!r} got {failed[0].rewards} ({failed[0].verdict.reason}).\n"
            "Check the reward, prompt.stop and the answer column. If this is meant, set reward.check=false."
        )


def written_episode(text: str, problem: Problem, prompt: Prompt, tokenizer: Any, limit: int | None = None) -> Episode:
    """The episode of a model that set out to write `text`, and was stopped at a stop string or at `limit` tokens."""
    text = prompt.cut(text)
    turn = Turn([], tokenizer(text, add_special_tokens=False, verbose=False).input_ids, text, "end_token", 0.0)
    if limit and len(turn.ids) >= limit:
        turn = Turn([], turn.ids[:limit], tokenizer.decode(turn.ids[:limit]), "length", 0.0)
    return graded(problem, 0, turn, prompt)


def _fitting(problems: Problems, prompt: Prompt, tokenizer: Any, limit: int) -> Problems:
    lengths: dict[Problem, int] = {}
    for start in range(0, len(problems), 1024):
        chunk = problems[start : start + 1024]
        lengths |= zip(chunk, map(len, prompt.encode(tokenizer, [p.question for p in chunk])), strict=True)
    return problems.sift(
        "prompt length",
        lambda p: f"{lengths[p]:,} tokens, over {limit:,}" if lengths[p] > limit else None,
        "Raise data.max_prompt_tokens, or lower prompt.shots or max_new_tokens.",
    )
