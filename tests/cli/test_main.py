import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from mountctl.main import main
from mountctl.moments import Moment, parse_moment
from sharedosfs.errors import InvalidInput
from tests.world import require

COMMANDS = main.list_commands(click.Context(main))


def test_every_command_has_help_and_a_place_in_the_manual(cli):
    overview = cli("--help")
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    for name in COMMANDS:
        assert f"\n  {name} " in overview
        assert "--store" in cli(name, "--help")
        assert f"`{name} " in manual or f"`{name}`" in manual


def test_a_misspelt_command_gets_a_suggestion(cli):
    result = cli.run("serach")
    assert (result.exit_code, "Did you mean 'search'?" in result.stderr) == (2, True)


def test_stat_loads_no_heavy_library(cli):
    result = cli.process("stat", "Wiki/a.md", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "lmdb" in loaded
    assert not loaded & {"trio", "rich", "numpy", "pyfuse3", "onnxruntime", "psycopg", "mcp"}


def test_the_store_comes_from_the_option_then_the_environment_then_xdg(cli, tmp_path):
    def store_of(*arguments, **environment):
        result = CliRunner().invoke(main, [*map(str, arguments), "--json"], env=environment)
        return json.loads(result.stdout)["store"]

    xdg = store_of("init", XDG_DATA_HOME=str(tmp_path))
    assert xdg == str(tmp_path / "sharedosfs/store")
    assert store_of("status", XDG_DATA_HOME=str(tmp_path), SHAREDOSFS_STORE=str(cli.store)) == str(cli.store)
    assert store_of("status", "--store", cli.store, SHAREDOSFS_STORE=xdg) == str(cli.store)
    assert store_of("--store", cli.store, "status", SHAREDOSFS_STORE=xdg) == str(cli.store)


def test_bash_completes_commands(cli):
    script = 'eval "$(mountctl completion bash)"; COMP_WORDS=(mountctl sna); COMP_CWORD=1; '
    script += '_mountctl_completion mountctl; echo "${COMPREPLY[@]}"'
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=os.environ | path) == b"snapshot\n"


def test_a_closed_pipe_and_a_full_disk_give_no_traceback(cli):
    cli("create", "Raw/large", input=b"x" * 1_000_000)
    for redirection, message in (("| head -c1", ""), ("> /dev/full", "mountctl: No space left on device\n")):
        command = ["sh", "-c", f'"$@" {redirection}', "-", *cli.command("read", "Raw/large")]
        assert subprocess.run(command, capture_output=True, text=True).stderr == message


def test_init_adopts_a_folder_and_changes_nothing_in_it(cli, tmp_path):
    note = tmp_path / "my notes=1/note.md"
    note.parent.mkdir()
    note.write_text("mine")
    before = (note.stat().st_mtime_ns, note.parent.stat().st_mtime_ns)
    cli("init", tmp_path / "new", "--root", f"Notes={note.parent}")
    assert cli("read", "Notes/note.md", "--store", tmp_path / "new") == "mine"
    assert (note.stat().st_mtime_ns, note.parent.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--root notes", "NAME=FOLDER"),
        ("--root A={0}/none", "not a folder"),
        ("--root A={0}/store --root A={0}/store", "named twice"),
        ("--root A={0}", "overlaps"),
        ("--engine sqlite", "engine must be"),
    ],
)
def test_a_refused_init_leaves_nothing(cli, tmp_path, arguments, cause):
    assert cause in cli.fails(2, "init", tmp_path / "new", *arguments.format(tmp_path).split())
    assert not (tmp_path / "new").exists()


def _newer_format(state):
    (state / "settings.json").write_text(json.dumps({"format": 99}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda state: state.rename(state.with_name("gone")), "mountctl init"),
        (_newer_format, "upgrade sharedosfs"),
        (lambda state: (state / "settings.json").write_text("{"), "is malformed"),
        (lambda state: (state / "catalog/data.mdb").write_bytes(b"x" * 9000), "is damaged"),
    ],
)
def test_an_unusable_store_is_explained(cli, damage, cause):
    damage(cli.store / ".sharedosfs")
    assert cause in cli.fails(1, "ls")
    doctor = cli.run("doctor")
    assert (doctor.exit_code, cause in doctor.stdout) == (1, True)


def test_root_leaves_no_files_in_another_users_store(cli):
    require(os.geteuid() == 0, "needs root")
    os.chown(cli.store / ".sharedosfs", 4242, 4242)
    before = sorted(cli.store.rglob("*"))
    for command in ("index", "doctor"):
        assert "sudo -u '#4242'" in cli.fails(1, command)
    assert sorted(cli.store.rglob("*")) == before


def test_a_sandboxed_agent_is_sent_to_its_mount(cli, monkeypatch):
    monkeypatch.setenv("SHAREDOSFS_ACTOR", "agent:scout")
    monkeypatch.setenv("SHAREDOSFS_ROOT", "/files")
    assert "your files are in /files" in cli.fails(1, "ls", "--store", cli.store / "hidden")


def test_status_and_doctor_report_offline_roots_and_reserved_names(cli):
    assert [(root["name"], root["files"]) for root in cli.json("status")["roots"]][-1] == ("Wiki", 2)
    (cli.store / "Raw/.search").mkdir()
    (cli.store / "Wiki").rename(cli.store / "unplugged")
    assert "Wiki (offline)" in cli("status")
    report = json.loads(cli.run("doctor", "--json").stdout)
    found = {(each["level"], each["message"].split()[0]) for each in report["findings"]}
    assert found >= {("problem", "Wiki"), ("warning", "Raw/.search")}
    assert report["ok"] is False


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("15m", 900),
        ("1h30m", 5400),
        (" 1.5 Hours ", 5400),
        ("2D", 172800),
        ("1 week", 604800),
    ],
)
def test_spans(text, seconds):
    assert parse_moment(text) == Moment(seconds * 1000, True)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2031-01-02", datetime(2031, 1, 2)),
        ("2031-01-02 15:04", datetime(2031, 1, 2, 15, 4)),
        ("2031-01-02t15:04:05.5z", datetime(2031, 1, 2, 15, 4, 5, 500_000, UTC)),
        ("2031-01-02T15:04+02:00", datetime(2031, 1, 2, 13, 4, tzinfo=UTC)),
    ],
)
def test_instants(text, moment):
    assert parse_moment(text) == Moment(moment.timestamp() * 1000, False)


@pytest.mark.parametrize("text", ["", "5", "-1h", "1M", "1 month", "01/02/2031", "9999999y", "0001-01-01"])
def test_unclear_times_are_refused(text):
    with pytest.raises(InvalidInput, match="such as"):
        parse_moment(text)
