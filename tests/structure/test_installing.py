"""What a plain installation holds, and how it behaves in unusual processes."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from tests.world import sh

PROJECT = Path(__file__).parents[2]
EXTRA_FOR = {"postgres": "postgres", "anthropic.py": "anthropic", "deepagents.py": "deepagents"}
FORKING = """
import os, sys, sharedosfs
store = sharedosfs.Store(sys.argv[1])
owner = store.as_actor("human:owner")
owner.create("Wiki/before.md", "one")
if os.fork() == 0:
    try:
        owner.read("Wiki/before.md")
    except sharedosfs.Unavailable as error:
        print(error)
    sys.exit()
assert os.wait()[1] == 0
owner.create("Wiki/after.md", "two")
"""


def names_of(requirements):
    return {re.sub(r"[-_.]", "-", re.match(r"[\w.-]+", each)[0]).lower() for each in requirements}


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    providers, undeclared = packages_distributions(), set()
    for file in [*PROJECT.glob("sharedosfs/**/*.py"), *PROJECT.glob("mountctl/**/*.py")]:
        extras = [EXTRA_FOR[part] for part in file.relative_to(PROJECT).parts if part in EXTRA_FOR]
        declared = names_of(project["dependencies"]).union(
            *(names_of(project["optional-dependencies"][extra]) for extra in extras)
        )
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = (
                    [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                )
                tops = {module.partition(".")[0] for module in modules} - {"sharedosfs", "mountctl"}
                undeclared |= {
                    top
                    for top in tops - sys.stdlib_module_names
                    if not declared & names_of(providers.get(top, [top]))
                }
    assert undeclared == set()


def test_a_store_works_under_a_limit_on_address_space(tmp_path):
    script = """set -e; ulimit -v 4000000; mountctl=("$1" -m mountctl --store store)
        "${mountctl[@]}" init; echo one | "${mountctl[@]}" create Wiki/a.md
        "${mountctl[@]}" read Wiki/a.md"""
    assert sh(script, sys.executable, cwd=tmp_path).stdout.endswith("one\n")


def test_a_forked_child_is_told_why_it_cannot_use_its_parents_store(world):
    assert (
        "opened before the process forked"
        in sh('"$@"', sys.executable, "-c", FORKING, world.store.folder).stdout
    )
    assert world.read("Wiki/after.md") == "two"
