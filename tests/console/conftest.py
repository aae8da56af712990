import pytest

from tests.console.rig import Browser, Console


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
def console(desk):
    desk.world.drop_model()
    with Console(desk.store.folder) as running:
        yield running
