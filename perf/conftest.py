import statistics
import time
from collections import defaultdict

import pytest
import torch

from perf.contenders import CONTENDERS, check
from triton_powerset._options import default_device
from triton_powerset.profiling import timing

_GPU_ROUNDS = 20
_WARM_UP_SECONDS = 2
# (family, group) -> contender -> median seconds
_medians = defaultdict(dict)


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks, and no tests")


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("--benchmark", False)
    dropped = [item for item in items if ("benchmark" in item.fixturenames) != wanted]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if ("benchmark" in item.fixturenames) == wanted]
    for item in items if wanted else ():
        item.add_marker(pytest.mark.benchmark(max_time=0.25))


@pytest.fixture
def device():
    return torch.device(default_device())


@pytest.fixture
def race(clock):
    """Checks our values, and times one contender on a case."""

    def run(case, family, name):
        if reason := case.obstacle(plain="plain" in name):
            pytest.skip(reason)
        if name == "ours":
            check(case)
        size = f"n={case.n:02}, batch={case.batch}"
        clock(CONTENDERS[name](case), family, size, name, case.device)

    return run


@pytest.fixture
def clock(benchmark, device):
    """Times one call. The sizes of a family are summed up together."""

    def run(call, family, size, name, device=device):
        benchmark.group = f"{family}, {size}"
        benchmark.name = name
        call()  # compiles and tunes
        # In a virtual machine, fresh pages can be twenty times as slow for the first ten calls.
        deadline = time.perf_counter() + _WARM_UP_SECONDS
        for _ in range(30):
            if time.perf_counter() < deadline:
                call()
        if device.type == "cpu":
            benchmark(call)
        else:
            benchmark.pedantic(
                lambda: (call(), timing.synchronize(device)),
                setup=lambda: timing.flush_cache(device),
                rounds=_GPU_ROUNDS,
            )
        if benchmark.stats:
            _medians[family, benchmark.group][name] = benchmark.stats["median"]

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    ratios = defaultdict(list)
    for (family, _), medians in _medians.items():
        for name in sorted(medians.keys() - {"ours"}) if "ours" in medians else ():
            ratios[family, name].append(medians[name] / medians["ours"])
    if ratios:
        terminalreporter.section("their time over ours: geometric mean (least to most)")
        terminalreporter.line(timing.describe(torch.device(default_device())))
    for (family, name), values in sorted(ratios.items()):
        spread = f"({min(values):.2f} to {max(values):.2f}, {len(values)} sizes)"
        terminalreporter.line(
            f"{family:56} {name:24} {statistics.geometric_mean(values):6.2f} {spread}"
        )
