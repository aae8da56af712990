"""Every editor saves under a hold, as one held change, and the real folder does not change at all."""

import os

import pytest

from tests.hold.test_own_view import real_folder
from tests.mount.test_editors import PATTERNS, PROGRAMS, save_with


@pytest.mark.parametrize("selector", ["Wiki", "property:kept"])
def test_each_editor_saves_one_held_change(world, hold, waiting, selector):
    top = "---\nkept: true\n---\n" if selector.startswith("property") else ""
    source = world.folder / "source"
    source.write_text("new\n")
    # Not every program can edit a note that has frontmatter in the way that `save_with` asks.
    usable = [each for each in (*PROGRAMS, *PATTERNS) if not top or each in (*PATTERNS, "sed", "vim auto")]
    editors = {f"Wiki/{number}": editor for number, editor in enumerate(usable)}
    for folder in editors:
        world.put(f"{folder}/F.md", f"{top}old\n")
    hold(selector)
    scout, real = world.agent("scout", "Wiki", "*"), real_folder(world)
    for folder, editor in editors.items():
        save_with(editor, scout, folder, source)
        assert (scout / folder / "F.md").read_text().endswith("new\n"), editor
        assert set(os.listdir(scout / folder)) <= {"F.md", "F.md~"}, editor
        assert world.read(f"{folder}/F.md") == f"{top}old\n", editor
    assert waiting() == {(f"{folder}/F.md",) * 2 for folder in editors}
    assert real_folder(world) == real
