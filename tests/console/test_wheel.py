import sys
from pathlib import Path

from tests.console.rig import Console
from tests.world import sh

PROJECT = Path(__file__).parents[2]


def test_the_console_works_from_the_wheel(local_world, tmp_path, browser):
    sh('"$1" -m hatchling build -t wheel -d "$2"', sys.executable, tmp_path, cwd=PROJECT)
    installed = tmp_path / "installed"
    sh(
        '"$1" -m pip install -q --no-deps --no-index --target "$2" *.whl',
        sys.executable,
        installed,
        cwd=tmp_path,
    )
    env = {"PYTHONPATH": str(installed)}
    assert (
        str(installed)
        in sh('"$1" -Pc "import sharedosfs; print(sharedosfs)"', sys.executable, env=env).stdout
    )
    local_world.drop_model()
    with Console(local_world.store.folder, env=env) as console:
        browser.open(console.address)
        for key, advice in {"1": "Connect one", "2": "add a grant", "3": "Choose a longer time"}.items():
            browser.press(key)
            browser.find(".empty", advice)
        assert browser.run("return document.styleSheets[0].cssRules.length") > 100
