"""Every example in the docstrings and the manual runs."""

import doctest
import importlib
import pkgutil

import numpy as np
import pytest
import torch

import triton_powerset as tp
from tests.processes import ROOT

NAMES = {"np": np, "torch": torch, "tp": tp}
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if ">>>" in page.read_text("utf-8")
]


def test_docstrings():
    found = pkgutil.walk_packages(tp.__path__, "triton_powerset.")
    results = [doctest.testmod(importlib.import_module(m.name), extraglobs=NAMES) for m in found]
    assert sum(result.attempted for result in results) > 15
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testfile(str(page), module_relative=False, extraglobs=NAMES, encoding="utf-8")
    assert not result.failed
