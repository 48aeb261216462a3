"""The contract on hard inputs. `python -m perf.accuracy` takes the same sweep to larger n."""

import pytest

from perf.accuracy import FAMILIES, worst
from tests.accuracy import FLOATS


@pytest.mark.parametrize("n", [6, 14])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", FAMILIES)
def test_the_worst_error_is_within_the_contract(name, dtype, n):
    family, limits = FAMILIES[name]
    assert worst(family, n, dtype, ["difference", "natural_delay"]) <= limits[dtype]
