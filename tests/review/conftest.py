import pytest

from tests.review.desk import Desk


@pytest.fixture
def local_desk(local_world):
    with Desk(local_world) as made:
        yield made
