"""What an administrator does to the indexes: bring them up to date, inspect them, erase from them."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sharedosfs.errors import SharedOSError
from sharedosfs.policy.paths import format_path, show_path
from sharedosfs.search.embedding.model import DEFAULT_NAME, NO_MODEL, ModelError, ModelMissingError
from sharedosfs.search.git.commits import CommitIndexer, count_commits
from sharedosfs.search.index.directory import DOCUMENTS, wait_for_lock
from sharedosfs.search.indexer.builder import Builder, Progress
from sharedosfs.search.indexer.graphs import GraphBuilder
from sharedosfs.search.indexer.launcher import WORKER_LOG
from sharedosfs.search.indexer.worker import THREADS, step_documents
from sharedosfs.search.resources import Resources

_LOCK_SECONDS = 400  # Longer than any one step, a slow PDF included.
_SKIPPED_SHOWN = 200
_MANY_FOREIGN_FILES = 200  # Or a fifth of all.


def update(resources: Resources, *, vectors: bool, rebuild: bool, report: Callable[[Progress], None]) -> None:
    """Work in this process, taking turns with any worker or sidecar. Keywords come first in both indexes."""
    builders = [Builder(resources, role, threads=THREADS) for role in resources.directories]
    commits = CommitIndexer(resources)
    for builder in builders:
        with wait_for_lock(builder.directory.lock_path, _LOCK_SECONDS):
            if rebuild:
                builder.clear()
                if builder.role == DOCUMENTS:
                    commits.clear()
            builder.reader.verify()
    for with_vectors in (False, True) if vectors else (False,):
        if with_vectors:
            with suppress(ModelError):  # `status` says why, and search answers by keyword.
                fetch_model(resources, again=rebuild)
        for builder in builders:
            has_more = True
            while has_more:
                with wait_for_lock(builder.directory.lock_path, _LOCK_SECONDS):
                    if builder.role == DOCUMENTS:
                        has_more = step_documents(builder, commits, vectors=with_vectors)
                    else:
                        has_more = builder.step(vectors=with_vectors)
                report(builder.progress())
                if has_more:
                    time.sleep(0.01)  # Lets `purge` take the lock.
    if vectors:
        graphs = GraphBuilder(resources)
        while graphs.step():
            pass
        # Whatever the worker last complained of has now been done, or is in `status`.
        (resources.store.state / WORKER_LOG).unlink(missing_ok=True)


def fetch_model(resources: Resources, *, again: bool) -> None:
    """Download the model if it is missing, or with `again` if it does not load."""
    model = resources.model
    try:
        resources.embedder() if again else model.files()
    except ModelError as error:
        if not model.is_downloadable:
            raise
        try:
            model.download(again=not isinstance(error, ModelMissingError))
        except ModelError as failure:
            resources.download_failure = str(failure)
            raise


def erase_old_content(resources: Resources) -> None:
    resources.announce_erasure()
    for role, directory in resources.directories.items():
        with wait_for_lock(directory.lock_path, _LOCK_SECONDS):
            Builder(resources, role).purge()
            if role == DOCUMENTS:
                CommitIndexer(resources, spare=0).step(vectors=False)
    resources.store.shared_vectors.clear()


def status(resources: Resources) -> dict[str, Any]:
    builders = [Builder(resources, role) for role in resources.directories]
    for builder in builders:
        builder.reader.verify()
    progress = [builder.progress() for builder in builders]
    # A vault's many pictures must not crowd out the one note that has a problem.
    troubled = [facts for builder in builders for facts in builder.troubled_files()]
    troubled.sort(key=lambda facts: facts.problem.endswith("not text"))
    problem = _model_problem(resources, load=False)
    indexes = {
        each.role: {
            "files": each.files,
            "filesIndexed": each.files_indexed,
            "passages": each.passages,
            "passagesEmbedded": each.passages_embedded,
            "pending": each.pending,
            "bytes": resources.directories[each.role].size(),
        }
        for each in progress
    }
    return {
        "pending": sum(each.pending for each in progress),
        "model": {
            "name": _model_name(resources),
            "ready": bool(resources.model_identity()),
            "problem": problem,
            **({"advice": advice} if (advice := _model_advice(resources, progress)) else {}),
        },
        **indexes,
        "git": count_commits(resources.store.state, resources.model_identity()),
        "skippedCount": len(troubled),
        "skipped": [
            {"path": format_path(facts.path), "reason": facts.problem} for facts in troubled[:_SKIPPED_SHOWN]
        ],
    }


def problems(resources: Resources) -> list[str]:
    found = [problem] if (problem := _model_problem(resources, load=True)) else []
    for role in resources.directories:
        builder = Builder(resources, role)
        found += (
            f"{path} is damaged or missing; `mountctl index` makes it again"
            for path in builder.reader.verify()
        )
        found += (
            f"Obsidian's exclusion {text!r} in {show_path(top)} is not applied to search: {reason}"
            for top, vault_filter in builder.vault_filters().items()
            for text, reason in vault_filter.ignored.items()
        )
    with suppress(OSError, SharedOSError):
        if (
            lines := (log := resources.store.state / WORKER_LOG)
            .read_text(errors="replace")
            .strip()
            .splitlines()
        ):
            found.append(f"the document worker last reported: {lines[-1]} (see {log})")
    return found


def _model_advice(resources: Resources, progress: list[Progress]) -> str | None:
    files, foreign = (
        sum(each.files_indexed for each in progress),
        sum(each.files_not_english for each in progress),
    )
    is_many = foreign >= _MANY_FOREIGN_FILES or (foreign >= 3 and foreign >= files / 5)
    if not is_many or _model_name(resources) != DEFAULT_NAME:
        return None
    return (
        f"{foreign:,} of {files:,} files are not in English, and are found by keyword only; "
        "`mountctl index --wait --model multilingual` finds them by meaning too"
    )


def _model_name(resources: Resources) -> str:
    try:
        return resources.model.name
    except ModelError:
        return ""


def _model_problem(resources: Resources, *, load: bool) -> str | None:
    if _model_name(resources) == NO_MODEL:
        return None
    try:
        if load or not resources.model_identity():
            resources.embedder()
    except ModelMissingError as error:
        cause = resources.download_failure or error
        return f"{cause}; search is by keyword until `mountctl index --wait` has fetched it"
    except ModelError as error:
        return f"{error}; search is by keyword until you replace it or run `mountctl index --wait --rebuild`"
    return None
