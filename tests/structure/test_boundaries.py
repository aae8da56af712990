"""The rules of docs/architecture.md that import-linter cannot see, checked in the source."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

PROJECT = Path(__file__).parents[2]
ADAPTERS = ("fuse/requests", "fuse/state", "fuse/virtual", "agents/tools", "agents/memory", "integrations")


def nodes_in(*folders, but=()):
    for folder in folders:
        for file in sorted((PROJECT / "sharedosfs" / folder).rglob("*.py")):
            name = str(file.relative_to(PROJECT / "sharedosfs"))
            if not name.startswith(but):
                yield from (
                    (f"{name}:{getattr(node, 'lineno', 0)}", node)
                    for node in ast.walk(ast.parse(file.read_text()))
                )


def calls_of(names, *folders, but=()):
    calls = (
        (place, ast.unparse(node.func))
        for place, node in nodes_in(*folders, but=but)
        if isinstance(node, ast.Call)
    )
    return [
        f"{place} {called}"
        for place, called in calls
        if f".{called}".endswith(tuple(f".{name}" for name in names))
    ]


def test_no_module_imports_itself_by_any_route():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("sharedosfs", "mountctl", cache_dir=None)
    TopologicalSorter(
        {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    ).prepare()
    assert len(graph.modules) > 100


def test_only_a_session_makes_permits_and_calls():
    assert calls_of(["Permit", "Call"], ".", but=("gateway/session/session.py",)) == []
    assert calls_of(["Permit"], "gateway") != []


def test_operations_reach_content_only_through_a_permit():
    unchecked = ["store.open_content", "store.read_bytes", "store.sha256", "Blob"]
    # A rescued save is its writer's own, and belongs to no path's grants.
    assert (
        calls_of(unchecked, "gateway/ops", "gateway/history", but=("gateway/history/recoverable.py",)) == []
    )


def test_files_change_only_in_a_change_set():
    changing = ["write", "append", "make_folder", "make_link", "remove", "move", "set_attributes"]
    names = [f"transaction.{name}" for name in changing]
    assert (
        calls_of(
            names,
            "gateway",
            "admin",
            *ADAPTERS,
            but=("gateway/commit/", "gateway/revert/", "admin/upkeep/roots.py"),
        )
        == []
    )
    assert calls_of(names, "gateway/commit") != []


def test_adapters_use_nothing_of_a_session_but_who_it_is():
    allowed = {"actor", "purpose", "trace_id", "flush", "close"}
    used = [
        f"{place} {ast.unparse(node)}"
        for place, node in nodes_in(*ADAPTERS, but=("agents/memory/migration.py",))
        if isinstance(node, ast.Attribute)
        and ast.unparse(node.value).endswith("session")
        and node.attr not in allowed
    ]
    assert used == []


@pytest.mark.parametrize(
    "module", ["mountctl", "mountctl.helper", "sharedosfs.fuse", "sharedosfs.search.indexer.worker"]
)
def test_modules_that_installed_units_and_helpers_start_by_name_are_still_there(module):
    done = subprocess.run([sys.executable, "-P", "-m", module], capture_output=True, text=True, timeout=60)
    assert (
        done.returncode != 0
        and "No module named" not in done.stderr
        and "cannot be directly" not in done.stderr
    )
