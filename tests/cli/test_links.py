"""Links between notes, and symlinks to folders."""

import resource

from tests.cli.conftest import Cli


def test_move_updates_links_or_warns_and_undo_takes_it_all_back(cli):
    cli("create", "Wiki/b.md", input="see [[a]]\n")
    cli.grant("agent:scout", "Wiki", "editor")
    moved = cli("move", "Wiki/a.md", "Wiki/c.md", "--update-links", "--as", "agent:scout")
    assert moved.endswith("Wiki/b.md: links updated\n") and cli("read", "Wiki/b.md") == "see [[c]]\n"
    cli("undo", "--by", "agent:scout", "--since", "1h")
    assert (cli("read", "Wiki/a.md"), cli("read", "Wiki/b.md")) == ("one\n", "see [[a]]\n")
    warning = cli.run("move", "Wiki/a.md", "Wiki/d.md").stderr
    assert "Wiki/b.md:1: the link to a is broken" in warning and "--update-links" in warning
    cli("fsck")


def test_a_symlink_to_a_folder_elsewhere_is_named_until_it_is_a_root(tmp_path):
    for folder in ("V/inner", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "V/Shared").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "V/Near").symlink_to("inner")
    cli = Cli(tmp_path / "store")
    outputs = [cli("init", "--root", f"V={tmp_path}/V"), cli("status"), cli.run("doctor").stdout]
    for output in outputs:
        assert "V/Shared" in output and f"mountctl root add Shared={tmp_path}/elsewhere" in output
        assert "V/Near" not in output
    cli("root", "add", f"Shared={tmp_path}/elsewhere")
    assert "V/Shared" not in cli("status")


def test_more_notes_are_updated_than_a_process_may_open(cli):
    for number in range(300):
        (cli.store / f"Wiki/n{number}.md").write_text("[[a]]")
    (cli.store / "Wiki/a.md").write_text("[[a]]")

    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    done = cli.process("move", "Wiki/a.md", "Wiki/b.md", "--update-links", preexec_fn=few_descriptors)
    assert done.returncode == 0, done.stderr
    assert {file.read_text() for file in cli.store.glob("Wiki/*.md")} == {"[[b]]"}


def test_under_a_hold_the_move_and_its_links_wait_together(cli):
    cli("create", "Wiki/b.md", input="see [[a]]\n")
    cli("append", "Wiki/a.md", input="[me](a.md)\n")
    cli.grant("agent:scout", "Wiki", "editor")
    cli("hold", "Wiki/b.md")
    cli("move", "Wiki/a.md", "Wiki/c.md", "--update-links", "--as", "agent:scout")
    assert cli("read", "Wiki/b.md", "--as", "agent:scout") == "see [[c]]\n"
    assert (cli("read", "Wiki/a.md"), cli("read", "Wiki/b.md")) == ("one\n[me](a.md)\n", "see [[a]]\n")
    cli("accept", "--all")
    assert (cli("read", "Wiki/c.md"), cli("read", "Wiki/b.md")) == ("one\n[me](c.md)\n", "see [[c]]\n")
