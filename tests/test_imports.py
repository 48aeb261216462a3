"""The layers of docs/architecture.md."""

import ast

from tests.processes import ROOT

# From the top. Any other module of triton_powerset is a public function's.
LAYERS = [
    {"__main__", "cli", "experiments", "profiling", "_options", "_plotting"},
    {"__init__"},
    {"nn", "games", "hypergraph", "_task"},
    {"public functions"},
    {"distributed"},
    {"ops"},
    {"_shifts", "_taps", "_checks", "_capacity", "_contract", "_scaling", "_wrapping"},
    {"cpu", "gpu"},
    {"shared by the kernels"},
]


def part(name):
    package, *rest = name.split(".")
    module = rest[0] if rest else "__init__"
    if package == "powerset_kernels":
        return module if module in ("cpu", "gpu") else "shared by the kernels"
    return module if module in {"reference"}.union(*LAYERS) else "public functions"


def imports():
    """Pairs of the importing part and the imported one."""
    for root, package in (ROOT, "triton_powerset"), (ROOT / "kernels", "powerset_kernels"):
        for file in (root / package).rglob("*.py"):
            own = part(".".join(file.relative_to(root).with_suffix("").parts))
            for node in ast.walk(ast.parse(file.read_text("utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    for name in (prefix + alias.name for alias in node.names):
                        if name.startswith(("triton_powerset", "powerset_kernels")):
                            yield own, part(name)


def test_imports_point_down_and_the_reference_stands_apart():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    pairs = {(own, other) for own, other in imports() if own != other}
    assert {pair for pair in pairs if "reference" in pair} == {("__init__", "reference")}
    assert not [(a, b) for a, b in pairs if b != "reference" and depth[a] > depth[b]]
    assert not pairs & {("cpu", "gpu"), ("gpu", "cpu")}
