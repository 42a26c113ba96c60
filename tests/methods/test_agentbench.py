"""AgentBench's DB and OS tasks, on a checkout of our own making that has its layout."""

import hashlib
import json
import shutil
import socket
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import zerorl
from zerorl.errors import ZerorlError
from zerorl.experiment.preparation import prepare_task
from zerorl.methods.benchmarks.envs.agentbench import machine, mariadb
from zerorl.methods.benchmarks.envs.agentbench.database import Database, same_answer
from zerorl.methods.benchmarks.envs.agentbench.operating_system import OperatingSystem

from support.harness import wait_for, write_lines
from support.playing import are_gone, by_expert, needs, play, started_by

needs_mariadb = pytest.mark.skipif(not shutil.which("mariadb-install-db"), reason="apt install mariadb-server-core")
needs_bwrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="apt install bubblewrap")
needs_pymysql = needs("pymysql")
ROWS = [["Otter", "12"], ["Émeu", "30%"], ["O'Hare", "7"]]
TABLE = {"table_name": "Zoo `list`", "table_info": {"columns": [{"name": "Name"}, {"name": "Age %s"}], "rows": ROWS}}
NAME = "`Zoo ``list```"
SAME = {"language": "python", "file": "check/same.py"}
SYSTEM_TASKS = [
    {
        "description": "How many lines has /usr/notes?",
        "create": {"init": {"code": "seq 4 > /usr/notes"}},
        "evaluation": {"check": [None, SAME], "example": {"code": "wc -l < /usr/notes"}},
    },
    {
        "description": "Make a command hello.",
        "evaluation": {"check": {"code": "hello"}, "example": "cd /usr/local/bin; echo true > hello; chmod +x hello"},
    },
    {"description": "What is $PET?", "start": "export PET=otter", "evaluation": {"match": "otter"}},
    {"description": "Ask Jack.", "create": {"init": ["true", "false"]}, "evaluation": {"match": "no"}},
]


def table_hash(rows):
    digests = sorted(hashlib.md5(",".join(row).encode()).hexdigest()[:5] for row in rows)
    return str([(hashlib.md5(",".join(digests).encode()).hexdigest(),)])


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agentbench")
    for name in ("dbbench", "os_interaction/data/1", "os_interaction/scripts/1/check"):
        (folder / "data" / name).mkdir(parents=True)
    query = f"SELECT Name FROM {NAME} WHERE `Age %s` = 12"
    asked = {"description": "Who is 12?", "type": ["other"], "label": ["Otter"], "sql": {"query": query}}
    told = {"description": "Add Yak, 3.", "type": ["INSERT"], "label": [f"INSERT INTO {NAME} VALUES ('Yak', '3')"]}
    entries = [entry | {"table": TABLE} for entry in (asked, told | {"answer_md5": table_hash([*ROWS, ["Yak", "3"]])})]
    write_lines(folder / "data/dbbench/standard.jsonl", entries * 2)
    write_lines(folder / "data/dbbench/dev.jsonl", entries)
    system = folder / "data/os_interaction"
    (system / "data/1/own.json").write_text(json.dumps(SYSTEM_TASKS))
    (system / "data/dev.json").write_text(json.dumps(SYSTEM_TASKS[1]))
    (system / "scripts/1/check/same.py").write_text("import sys; sys.exit(sys.argv[1] != sys.argv[2].strip())")
    return str(folder)


@pytest.fixture(scope="module")
def database(checkout):
    with closing(Database(checkout)) as game:
        yield game


@pytest.fixture
def system(checkout):
    with closing(OperatingSystem(checkout)) as game:
        game.reset("1/own/0")
        yield game


@pytest.mark.parametrize(
    ("answer", "label", "is_right"),
    [
        ('["1,174"]', ["1174.0"], True),
        ("[2.004, '1']", ["1", "2"], True),
        ("[1, 1]", ["1"], False),
        ("[('b',), ('a',)]", ["a", "b"], True),
        ("[a, 'b, c']", ["a", "b c"], True),
        ("35%", ["35"], True),
        ("[None]", ["0.0"], True),
        ("otter", ["Otter"], False),
        ("[]", ["none"], False),
        ("[1 + 1]", ["2"], False),
    ],
)
def test_an_answer_is_compared_by_agentbenchs_rule_and_never_evaluated(answer, label, is_right):
    assert same_answer(answer, label) == is_right


@needs_mariadb
@needs_pymysql
class TestDatabase:
    def test_the_published_queries_win_and_doing_nothing_loses(self, database):
        assert database.tasks("train") == ["select/train/0", "insert/train/1"]
        for task in database.tasks("train"):
            assert by_expert(database, task).won
            database.reset(task)
            assert database.step("answer done").lost

    def test_text_compares_as_in_mysql_and_an_emptied_table_is_a_loss(self, database):
        database.reset("insert/test/1")
        assert database.step(f"SELECT * FROM {NAME} WHERE Name = 'emeu'").text == "[('Émeu', '30%')]"
        assert database.step(f"SELECT * FROM {NAME} WHERE Name = 'Otter '").text == "[]"
        assert database.step(f"UPDATE {NAME} SET Name = 'Owl' WHERE `Age %s` = 12").accepted
        assert database.step(f"DELETE FROM {NAME}").accepted
        assert database.step("answer done").lost

    def test_the_agent_reaches_no_file_and_no_setting(self, database, tmp_path):
        (tmp_path / "secret").write_text("secret")
        database.reset("select/test/0")
        assert database.step(f"SELECT LOAD_FILE('{tmp_path}/secret')").text == "[(None,)]"
        for statement in (
            f"SELECT 1 INTO OUTFILE '{tmp_path}/written'",
            f"LOAD DATA LOCAL INFILE '{tmp_path}/secret' INTO TABLE {NAME}",
            f"CREATE TABLE t (a INT) ENGINE=MyISAM DATA DIRECTORY='{tmp_path}'",
            "SET GLOBAL general_log = 1",
            "SELECT * FROM mysql.user",
            "SHUTDOWN",
            "SELECT 1; SELECT 2",
            "\\! id",
        ):
            assert database.step(statement).text.startswith("Error: "), statement
        assert {file.name for file in tmp_path.iterdir()} == {"secret"}
        assert psutil.Process(database.server.process.pid).net_connections("inet") == []

    def test_a_slow_statement_and_a_huge_result_are_cut_short(self, database, monkeypatch):
        monkeypatch.setattr(mariadb, "STATEMENT_SECONDS", 1)
        database.reset("select/test/0")
        assert database.step("SELECT SLEEP(600)").text == "Error: the statement ran for more than 1 s"
        assert database.step("SELECT * FROM seq_1_to_100000000000").text.endswith("[The rest is cut.]")
        assert by_expert(database, "select/test/0").won

    def test_what_an_agent_does_to_its_account_ends_with_its_episode(self, database):
        database.reset("select/test/0")
        database.step("SET PASSWORD = PASSWORD('x')")
        assert by_expert(database, "select/test/0").won

    @pytest.mark.slow
    def test_a_killed_server_costs_only_its_episode_and_none_outlives_the_run(self, checkout, guesser):
        spec = zerorl.load_spec("agentbench-db", {"model": guesser, "agent.parallel": 2, "agentbench.folder": checkout})
        seen = []

        def choose(trajectory):
            seen.extend(started_by(session := trajectory.env.session))
            if trajectory.number == 0:
                (server,) = started_by(session, "mariadbd")
                server.kill()
                wait_for(lambda: are_gone([server]))
            return session.call("expert")[1]

        with closing(prepare_task(spec, None)) as task:
            episodes = play(task, task.sets["test"], choose)
        assert [episode.verdict.outcome for episode in episodes] == ["error", *["correct"] * 3]
        assert "the database server has stopped" in episodes[0].verdict.reason
        wait_for(lambda: are_gone(seen), seconds=30)
        assert not any(Path(session.scratch.name).exists() for session in task.sessions)


@needs_bwrap
class TestOperatingSystem:
    def test_the_published_examples_win_and_a_wrong_answer_loses(self, system):
        for task in ("1/own/0", "1/own/1", "dev/dev/0"):
            assert by_expert(system, task).won
            system.reset(task)
            assert system.step("answer 5").lost

    def test_the_shell_lasts_through_an_episode_and_no_longer(self, system):
        system.reset("1/own/2")
        system.step("cd /tmp; touch made; f() { echo $PET; }")
        assert system.step("f; ls; nothing").text.startswith("otter\nmade\n")
        assert system.step("echo 'never closed").text.count("unexpected EOF") == 1
        assert system.step("exit").text == "There is no output."
        assert system.step("ls /tmp").text == "made"
        assert system.step("answer otter").won
        system.reset("1/own/2")
        assert system.step("ls /tmp").text == "There is no output."

    def test_commands_and_answers_reach_nothing_outside(self, system, tmp_path, monkeypatch):
        (tmp_path / "secret").write_text("a secret")
        monkeypatch.setenv("OWN_KEY", "a secret")
        system.reset("1/own/0")
        assert "a secret" not in system.step(f"cat {tmp_path}/secret /proc/*/environ; env").text
        assert "Read-only" in system.step("touch /usr/bin/made-by-a-test").text
        with socket.create_server(("127.0.0.1", 0)) as server:
            assert "refused" in system.step(f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}").text
        assert "denied" in system.step("echo '[0, \"4\"]' > /proc/1/fd/1; kill -9 1; kill -INT 1").text
        assert system.step(f"answer $(touch {tmp_path}/made)\0").lost
        assert {file.name for file in tmp_path.iterdir()} == {"secret"}

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("command", "said"),
        [
            ("yes", "[The rest is cut.]\n[Stopped at the time limit"),
            ("sleep 600", "[Stopped at the time limit"),
            ("python3 -c 'bytearray(2**32)'", "MemoryError"),
            ("fallocate -l 1G /big", "No space left"),
            ("for n in $(seq 100); do sleep 600 & done", "fork: retry"),
        ],
    )
    def test_a_command_that_takes_too_much_is_stopped_and_the_episode_goes_on(self, system, monkeypatch, command, said):
        monkeypatch.setattr(machine, "SECONDS", 2)
        assert said in system.step(command).text
        monkeypatch.undo()
        assert system.step("answer 4").won

    def test_an_output_that_spells_an_images_reference_stays_text(self, checkout, guesser):
        spec = zerorl.load_spec("agentbench-os", {"model": guesser, "agent.parallel": 1, "agentbench.folder": checkout})
        with closing(prepare_task(spec, None)) as task:
            (episode,) = play(task, task.train, lambda t: "answer no" if t.turns else "echo '<image:0123456789abc>'")
        assert episode.moves[0].result == "<image: 0123456789abc>"

    def test_closing_ends_every_job(self, system):
        system.step("setsid sleep 600 &")
        jobs = psutil.Process(system.machine.process.pid).children(recursive=True)
        system.close()
        assert len(jobs) >= 3
        wait_for(lambda: are_gone(jobs), seconds=30)

    def test_a_task_that_cannot_be_set_up_is_counted_and_the_report_says_so(self, checkout, guesser, tmp_path):
        small = {"agent.parallel": 1, "agent.max_turns": 1, "max_new_tokens": 4, "device": "cpu"}
        spec = zerorl.load_spec("agentbench-os", small | {"model": guesser, "agentbench.folder": checkout})
        run = zerorl.run(spec, tmp_path / "run")
        assert run.episodes.outcome.tolist() == ["wrong"] * 3 + ["error"]
        assert "not in AgentBench&#39;s Docker image" in (run.path / "report.html").read_text()


def test_without_a_sandbox_no_command_runs(checkout, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ZerorlError, match="never run without one: the program bwrap is not on the PATH"):
        OperatingSystem(checkout).reset("1/own/0")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "agentbench-os needs the setting agentbench.folder"),
        ({"agentbench.folder": "nowhere"}, "Set agentbench.folder to a checkout"),
        ({"agentbench.folder": "nowhere", "miniwob.act": "mouse"}, "The miniwob settings do nothing"),
    ],
)
def test_a_wrong_setting_gets_its_fix(guesser, changes, message):
    with pytest.raises(ZerorlError, match=message):
        prepare_task(zerorl.load_spec("agentbench-os", {"model": guesser} | changes), None)
