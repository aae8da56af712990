"""The slow part of adding a rule or an exclusion: reading every file, which holds up no writer."""

from collections.abc import Sequence
from itertools import islice

from sharedosfs.policy.paths import StorePath
from sharedosfs.store.catalog import Catalog, path_key
from sharedosfs.store.engine import Engine
from sharedosfs.store.hiding import sketches
from sharedosfs.store.hiding.attachments import Attachments, owners_links
from sharedosfs.store.hiding.book import BookEditor, Source, read_book
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.look_alikes import add_look_alikes
from sharedosfs.store.hiding.sketches import Sketch
from sharedosfs.store.hiding.survey import Survey
from sharedosfs.store.records import Entry, pack
from sharedosfs.text.labels import is_note

_FILES_A_COMMIT = 200


def survey(engine: Engine, sources: Sequence[Source]) -> Survey:
    """What the sources cover now. Changes nothing."""
    found = Survey(sources)
    with engine.read() as reader:
        found.catch_up(Catalog(reader), Contents(reader, engine.tree))
    return found


def prepare(engine: Engine, sources: Sequence[Source], *, anew: bool = False) -> Survey:
    """Survey the sources, and sample the files that lack it. Give the result to the commit that adds them.

    With `anew`, the sources have been judged before, by an earlier release.
    """
    sample_shown(engine)
    found = survey(engine, sources)
    found.only_adds = anew
    with engine.read() as reader:
        catalog = Catalog(reader)
        covered = {entry.path for _, entry in found.covered(catalog)}
        head = catalog.head()
        changed = {change.path for change in catalog.changes(0 if anew else sketches.cursor(reader))}
    # A link can be followed only once the files that it may lead to are known. Within that, the order
    # of the rows lets each commit write few pages.
    waiting = iter(sorted(covered | changed, key=lambda path: (is_note(path[-1]), path_key(path))))
    while batch := list(islice(waiting, _FILES_A_COMMIT)):
        _sample(engine, batch, covered)
    with engine.write() as writer:
        writer.put(sketches.TABLE, sketches.CURSOR, pack(head))
    with engine.read() as reader:
        add_look_alikes(found, Catalog(reader), Contents(reader, engine.tree))
    return found


def sample_shown(engine: Engine) -> None:
    """Files sampled as hidden, for a rule that has ended or never came, are public text again."""
    with engine.read() as reader:
        catalog, book = Catalog(reader), BookEditor(read_book(reader))
        sampled = (each.path for each in sketches.all_sketches(reader, sketches.HIDDEN))
        shown = iter([path for path in sampled if not book.hiders_of(path) and catalog.entry(path)])
    while batch := list(islice(shown, _FILES_A_COMMIT)):
        _sample(engine, batch, set())


def _sample(engine: Engine, paths: Sequence[StorePath], covered: set[StorePath]) -> None:
    sampled: list[tuple[Entry, Sketch, bool]] = []
    gone, followed = [], []
    with engine.read() as reader:
        catalog, contents, book = (
            Catalog(reader),
            Contents(reader, engine.tree),
            BookEditor(read_book(reader)),
        )
        for path in paths:
            entry = catalog.entry(path)
            if entry is None or not sketches.is_compared(entry):
                gone.append(path)
                continue
            links = set() if sketches.is_tools_copy(path) else owners_links(catalog, contents, entry)
            followed.append((entry, links))
            hidden = path in covered or bool(book.hiders_of(path))
            known = sketches.sketch_at(reader, sketches.HIDDEN if hidden else sketches.VISIBLE, path)
            if not (known and known.revision == entry.revision) and (
                hidden or not sketches.is_tools_copy(path)
            ):
                sampled.append((entry, Sketch.of(entry, contents.prints(entry), hidden=hidden), hidden))
    with engine.write() as writer:
        catalog = Catalog(writer)
        attachments = Attachments(writer, Contents(writer, engine.tree), BookEditor(read_book(writer)))
        for path in gone:
            sketches.drop_visible(writer, path)
        for entry, links in followed:
            attachments.file_arrived(entry, is_trusted=False)
            attachments.set_links(entry.path, links)
        for entry, sketch, hidden in sampled:
            if (now := catalog.entry(entry.path)) and now.revision == entry.revision:
                (sketches.put_hidden if hidden else sketches.put_visible)(writer, sketch)
