"""From a spec to its task: problems, evaluation sets and prompts, all checked before weights load."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from zerorl.errors import ZerorlError
from zerorl.grading.grader import grade_problem
from zerorl.policy.pretrained import end_ids, load_tokenizer
from zerorl.policy.prompt import Prompt, build_prompt, write_response
from zerorl.problems.filters import apply_filters, by_level, collect, usable, without_overlap
from zerorl.problems.funnel import Problems
from zerorl.problems.generated import FAMILIES
from zerorl.problems.sources import known_name, read_source, set_name
from zerorl.records import Episode, Problem, Turn
from zerorl.rewards import assign_rewards, find_function
from zerorl.spec import RunSpec
from zerorl.spec.task import parse_levels
from zerorl.task import Task, draw, limited, prompt_room
from zerorl.traces import teacher_prompt, written_examples
from zerorl.trackers import check_tracker

if TYPE_CHECKING:
    from zerorl.policy.model import Policy

CHECKED = 32  # problems whose known-right answers go through the reward


def prepare_task(spec: RunSpec, policy: Callable[[], "Policy"]) -> Task:
    """`policy` gives the untrained model, and is called only to measure pass rates that are not cached."""
    check_tracker(spec)
    _check_engine(spec)
    _check_teacher(spec)
    if spec.agent.env:
        from zerorl.agents.task import prepare_games

        return prepare_games(spec)
    for name in spec.reward.custom:
        find_function(name)
    train, sets = _load(spec)
    tokenizer, ends = load_tokenizer(spec.model), end_ids(spec.model)
    shots = [_examples(spec, train, count) for count in (spec.prompt.shots, spec.eval.shots)]
    prompt = build_prompt(spec.prompt, tokenizer, ends, shots[0])
    few_shot = build_prompt(spec.prompt, tokenizer, ends, shots[1]) if spec.eval.shots else None
    if shots[0]:
        shown = {problem for problem, _ in shots[0]}
        train = train.sift("example", lambda p: "shown in the prompt" if p in shown else None, "Lower prompt.shots.")

    room = prompt_room(spec)
    sets = {name: limited(_fitting(problems, prompt, tokenizer, room), spec) for name, problems in sets.items()}
    if few_shot:
        questions = [p.question for problems in sets.values() for p in problems]
        if (longest := max(map(len, few_shot.encode(tokenizer, questions)))) > room:
            raise ZerorlError(
                f"The few-shot prompt takes up to {longest:,} tokens, and {spec.model} has room for {room:,} beside "
                "the response. Lower eval.shots or max_new_tokens."
            )
    if spec.reward.check and spec.grpo_steps and (spec.reward.correct or spec.reward.custom):
        check_reward(spec, prompt, tokenizer, draw(train, CHECKED, spec.data.seed))
    if spec.sft_steps and spec.sft.traces in ("solutions", "checked"):
        written_examples(spec, train, prompt, 1)
    elif spec.sft_steps and spec.sft.teacher:
        teacher_prompt(spec)
    return Task(model_filters(train, spec, prompt, tokenizer, policy), sets, prompt, few_shot)


def model_filters(
    problems: Problems, spec: RunSpec, prompt: Prompt, tokenizer: Any, policy: Callable[[], "Policy"]
) -> Problems:
    """The filters that depend on the model: prompt length and pass rate."""
    room = prompt_room(spec)
    problems = _fitting(problems, prompt, tokenizer, min(spec.data.max_prompt_tokens or room, room))
    if not spec.data.pass_rate:
        return problems
    from zerorl.pass_rates import pass_rates

    rates, (low, high) = pass_rates(problems, spec, prompt, policy), spec.data.pass_rate
    return problems.sift(
        "pass rate",
        lambda p: None if low <= rates[p] <= high else f"solved {rates[p]:.0%} of the time",
        f"The rates run from {min(rates.values()):.2f} to {max(rates.values()):.2f}. Widen data.pass_rate.",
    )


def check_reward(spec: RunSpec, prompt: Prompt, tokenizer: Any, problems: Sequence[Problem]) -> None:
    """Send a right and a wrong answer to each problem down the path that the model's will take."""
    episodes = []
    for group, problem in enumerate(problems):
        right = (problem.solution or "") if problem.numbers else problem.answer
        for answer in (right, "987654") if right else ():
            text = write_response(spec.prompt, answer, boxed=spec.reward.extraction == "strict")
            episodes.append(replace(written_episode(text, problem, prompt, tokenizer), group=group))
    # Controls and length penalties are not meant to prefer right answers.
    others = dict.fromkeys(("random", "majority", "overlong", "repetition", "verifier"), 0.0)
    assign_rewards(episodes, spec.model_copy(update={"reward": spec.reward.model_copy(update=others)}))
    pairs = list(zip(episodes[::2], episodes[1::2], strict=True))
    failed = [right for right, wrong in pairs if right.reward is None or right.reward <= (wrong.reward or 0.0)]
    if len(failed) > len(pairs) / 4:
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
    verdict = grade_problem(turn.text, problem)
    return Episode(problem, 0, [turn], verdict, prompt.well_formed(turn.text, verdict))


def _check_engine(spec: RunSpec) -> None:
    if spec.grpo_steps and spec.engine != "zerorl":
        from zerorl.train.trl_engine import check_honoured

        check_honoured(spec)
    if spec.grpo_steps and spec.processes > 1:
        from zerorl.train.helpers import check_devices

        check_devices(spec)


def _check_teacher(spec: RunSpec) -> None:
    teacher = spec.verifier.teacher
    if teacher and load_tokenizer(teacher).get_vocab() != load_tokenizer(spec.model).get_vocab():
        raise ZerorlError(
            f"verifier.teacher goes on from the model's own tokens, and {teacher} has another tokenizer than "
            f"{spec.model}. Choose a larger model of the same family."
        )


def _load(spec: RunSpec) -> tuple[Problems, dict[str, Problems]]:
    data = spec.data
    train = apply_filters(collect(data.source, read_source(data.source, data)), data)
    sets: dict[str, Problems] = {}
    for entry in spec.eval.sets:
        source, levels = _with_levels(entry)
        if (name := set_name(source) + entry.removeprefix(source)) in sets:
            raise ZerorlError(f"Two evaluation sets would both be called '{name}'. Rename a file, or leave one out.")
        if source != "heldout":
            # A benchmark stays whole: the training filters do not apply to it.
            sets[name] = usable(by_level(collect(source, _read_set(source, spec, levels)), levels))
        elif known_name(data.source) in FAMILIES:
            sets[name] = collect(name, read_source(known_name(data.source), data, "test"))
        else:
            train, sets[name] = _hold_out(train, spec)
    return without_overlap(train, sets.items()) if data.drop_overlap else train, sets


def _with_levels(entry: str) -> tuple[str, tuple[int, ...] | None]:
    if not (match := re.fullmatch(r"(.+)@(\d{1,3}(?:-\d{1,3})?)", entry)):
        return entry, None
    with suppress(ValueError):
        if match[1] != "heldout":
            return match[1], parse_levels(match[2])
    raise ZerorlError(f"eval.sets cannot hold '{entry}'. Name a source and its levels, as in math500@3-5.")


def _read_set(source: str, spec: RunSpec, levels: tuple[int, ...] | None) -> list[Problem]:
    """With the training file's column names if it has them, and otherwise with the usual ones."""
    whole = spec.data.model_copy(update={"levels": levels})
    if whole.columns:
        with suppress(ZerorlError):
            return read_source(source, whole, "test")
    return read_source(source, whole.model_copy(update={"columns": {}}), "test")


def _hold_out(train: Problems, spec: RunSpec) -> tuple[Problems, Problems]:
    chosen = draw(train, min(spec.data.heldout, max(1, len(train) // 5)), spec.data.seed)
    questions = {problem.question for problem in chosen}
    advice = "Add problems, or name another set in eval.sets."
    rest = train.sift("held out", lambda p: "held out" if p.question in questions else None, advice)
    return rest, Problems("heldout", tuple(chosen))


def _examples(spec: RunSpec, train: Problems, count: int) -> list[tuple[Problem, str]]:
    """Worked examples from the training problems: short ones, so that the model can imitate them in full."""
    worked = [problem for problem in train if problem.solution] or list(train)
    if len(worked) > 100 and known_name(spec.data.source) not in FAMILIES:
        worked = sorted(worked, key=lambda p: len(p.question) + len(p.solution or ""))[: len(worked) // 4]
    examples = []
    for problem in _varied(draw(worked, 16 * count, spec.data.seed), count):
        shown = replace(problem, answer=problem.solution or "", solution="") if problem.numbers else problem
        boxed = spec.reward.extraction == "strict"
        examples.append((problem, write_response(spec.prompt, shown.answer, shown.solution or "", boxed)))
    return examples


def _varied(pool: Sequence[Problem], count: int) -> list[Problem]:
    """Each next solution has the least in common with those before. Shown three subtractions, a model subtracts."""
    terms = {problem: set(re.findall(r"[^\W\d]+|[^\w\s]", problem.solution or "")) for problem in pool}
    chosen: list[Problem] = []

    def likeness(problem: Problem) -> float:
        return sum(len(terms[problem] & terms[other]) / max(1, len(terms[problem] | terms[other])) for other in chosen)

    while len(chosen) < min(count, len(terms)):
        chosen.append(min((problem for problem in pool if problem not in chosen), key=likeness))
    return chosen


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
