import pytest

from tests.console.rig import Browser, Console, without_model
from tests.review.desk import Desk


@pytest.fixture(scope="session")
def _chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(_chromium):
    """No test may meet a script error, or a breach of the content security policy."""
    _chromium.complaints()
    yield _chromium
    complaints = _chromium.complaints()
    for window in _chromium.driver.window_handles[1:]:
        _chromium.driver.switch_to.window(window)
        _chromium.driver.close()
    _chromium.driver.switch_to.window(_chromium.driver.window_handles[0])
    _chromium.driver.get("about:blank")
    assert complaints == []


@pytest.fixture
def desk(world):
    with Desk(world) as made:
        yield made


@pytest.fixture
def console(desk):
    without_model(desk.store)
    with Console(desk.store.folder) as running:
        yield running
