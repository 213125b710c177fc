import pytest

from gpuwidget.instrument import joining
from tests.instrument.sink import Sink


@pytest.fixture
def sink():
    """This process reports to it, as to a recording."""
    joined = Sink()
    joining.join(joined, text=True)
    yield joined
    joining.leave(joined)
