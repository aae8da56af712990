import pytest

# Its checks would otherwise fail without showing their values.
pytest.register_assert_rewrite("tests.world")

from tests.review.desk import Desk  # noqa: E402
from tests.world import World  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "plain_folders: needs the local engine's plain folders")
    config.addinivalue_line("markers", "keywords_only: no search is made, so no time goes on embedding")


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        local_only = metafunc.definition.get_closest_marker("plain_folders")
        metafunc.parametrize("engine", ["local"] if local_only else ["local", "postgres"])


@pytest.fixture
def world(tmp_path, engine, request):
    """A new store on each engine in turn, with real mounts on demand."""
    with World.on(engine, tmp_path) as made:
        if request.node.get_closest_marker("keywords_only"):
            made.drop_model()
        yield made


@pytest.fixture
def desk(world):
    with Desk(world) as made:
        yield made


@pytest.fixture
def local_world(tmp_path):
    with World.on("local", tmp_path) as made:
        yield made
