"""A real store for search tests, with short ways to fill it and ask it."""

from sharedosfs.admin.access import grants
from sharedosfs.admin.upkeep import indexes
from sharedosfs.gateway.ops import grep, searches
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import READER
from sharedosfs.policy.addresses import OWNER, parse_address
from sharedosfs.policy.paths import parse_path
from sharedosfs.search.embedding.model import Model, ModelError
from sharedosfs.store.settings import load_settings
from sharedosfs.store.store import Store
from tests.world import require


class Notebook:
    def __init__(self, folder, *, model=False, engine="local"):
        self.folder = folder
        self.store = Store.create(folder, engine=engine)
        self.state = self.store.state
        if model:
            require_model()
        else:
            indexes.set_model(self.store, "none")
        self.owner = Session(self.store, OWNER)

    def close(self):
        indexes.stop(self.store)
        self.store.close()

    def put(self, files):
        """Write plain files, as an editor outside any mount does."""
        for path, content in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_bytes(content.encode() if isinstance(content, str) else content)

    def index(self, **options):
        return indexes.update(self.store, wait=True, **options)

    def count_as_large(self, passages=1):
        self.store.update_settings(load_settings(self.folder)._replace(large_scope=passages))

    def agent(self, *paths, name="agent:scout", actions=READER, exclude=(), **options):
        actor = parse_address(name)
        for path in paths:
            excluded = [parse_path(each) for each in exclude]
            grants.issue(self.store, actor, parse_path(path), tuple(actions), exclude=excluded, **options)
        return Session(self.store, actor)

    def search(self, query, path="", session=None, **options):
        return searches.search(session or self.owner, parse_path(path), query, **options)

    def paths(self, query, *args, **options):
        return [result["path"] for result in self.search(query, *args, **options).results]

    def grep(self, pattern, path="", session=None, **options):
        return grep.grep(session or self.owner, parse_path(path), pattern, **options)

    def links(self, path, session=None):
        return searches.links(session or self.owner, parse_path(path))

    def skipped(self):
        return {each["path"]: each["reason"] for each in self.index()["skipped"]}

    def index_files(self, role, kind="*"):
        return sorted(path for path in (self.state / role).glob(f"*/{kind}/*") if path.is_file())


def require_model():
    try:
        Model().files()
    except ModelError:
        try:
            Model().download()
        except ModelError as error:
            require(False, str(error))
