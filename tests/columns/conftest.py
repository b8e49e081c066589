import warnings

import pytest


@pytest.fixture(autouse=True)
def _without_advice_on_costs():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(does not fit this recipe|upsampled|several of the datasets)")
        yield
