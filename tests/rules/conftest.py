import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.rules.vault import Vault


@pytest.fixture(params=["mounted", "idle"])
def vault(tmp_path, request):
    """An adopted folder, with the agent's mount running, and with no process of ours running."""
    with Vault(tmp_path, is_mounted=request.param == "mounted") as made:
        yield made


@pytest.fixture
def idle_vault(tmp_path):
    with Vault(tmp_path, is_mounted=False) as made:
        yield made
