"""Judges content that is about to be handed to an actor, as if it had arrived from outside."""

from sharedosfs.admin.access.inspection import Inspection
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.hiding import source_of
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content.blobs import Bytes
from sharedosfs.store.hiding.book import BookEditor
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.file_labels import labels_of
from sharedosfs.store.hiding.likeness import Arrival, Likeness
from sharedosfs.store.store import Store
from sharedosfs.text.fingerprints import HEAD_BYTES, fingerprints


def why_hidden(store: Store, actor: Address, purpose: str, path: StorePath, content: bytes) -> str:
    """Empty if no rule would hide it at that path."""
    inspection = Inspection(store)
    book = BookEditor(inspection.book)
    limits = [
        limit for grant in inspection.access(actor, purpose).grants for limit in inspection.limits_of(grant)
    ]
    binding = {limit.rule.id if limit.rule else source_of(limit.selector) for limit in limits}
    with store.read() as catalog:
        labels = labels_of(catalog, path, Bytes(content), book.sources.words)
        if limit := next((each for each in limits if each.selector.covers_labels(labels)), None):
            return f"{limit} hides it"
        arrival = Arrival(path, fingerprints(path[-1], content[:HEAD_BYTES]))
        contents = Contents(catalog.reader, store.engine.tree)
        origins = Likeness(catalog, contents, book, [arrival], update_visible=lambda: None).origins(arrival)
    return next((f"it has the text of {show_path(origins[each])}" for each in origins.keys() & binding), "")
