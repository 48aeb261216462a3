import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("triton") else ["*.py"]


@pytest.fixture(scope="session")
def launches(tmp_path_factory):
    """Calls `stand_in.record` in a process where Triton compiles, and has an empty cache."""
    from tests.gpu.stand_in import record

    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with mock.patch.dict(os.environ, settings):
            process.submit(int).result()  # starts it
        yield lambda *arguments, **keywords: process.submit(record, *arguments, **keywords).result()
