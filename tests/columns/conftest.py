import warnings

import pytest


@pytest.fixture(autouse=True)
def _without_advice_on_costs():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(is not valid for this recipe|upsampled|several of the datasets)")
        yield
