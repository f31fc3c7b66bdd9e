import pytest


@pytest.fixture(scope="module")
def simulator(scienceworld):
    """ScienceWorld's. The other environments' tests define their own."""
    simulator = scienceworld.start()
    yield simulator
    simulator.close()
