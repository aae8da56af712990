import os

from sharedosfs.gateway.ops import reads
from tests.world import World


def test_under_an_exclusion_a_save_by_rename_costs_one_file(tmp_path, monkeypatch):
    (notes := tmp_path / "notes").mkdir()
    for number in range(300):
        (notes / f"{number}.md").write_text(f"note {number}\n")
    with World.on("local", tmp_path, {"V": notes}) as world:
        world.grant("agent:scout", "V", "reader", exclude=["V/0.md"])
        (notes / "draft").write_text("saved by an editor\n")
        (notes / "draft").rename(notes / "7.md")
        looks = []
        with world.session("agent:scout") as scout, monkeypatch.context() as patched:
            for name in ("stat", "lstat", "scandir"):
                real = getattr(os, name)
                patched.setattr(
                    os, name, lambda *a, real=real, **k: looks.append(real.__name__) or real(*a, **k)
                )
            assert reads.read(scout, ("V", "7.md"))[1] == b"saved by an editor\n"
        assert 0 < len(looks) < 100 and "scandir" not in looks
