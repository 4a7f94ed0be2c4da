import pytest
from studies import study_on
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    # On small data, OpenMP's threads cost far more than they save.
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module")
def shared_study(tmp_path_factory, client):
    """Opens a study that all the tests of a file share."""
    opened = []

    def make(budget=100, unit=None, client=client, **tables):
        opened.append(study_on(tables, tmp_path_factory.mktemp("shared"), client, budget=budget, unit=unit))
        return opened[-1]

    yield make
    for study in opened:
        study.close()
