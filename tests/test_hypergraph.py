import gzip
import random
from itertools import combinations, groupby

import numpy as np
import pytest
import torch

import triton_powerset as tp
from triton_powerset import hypergraph

EDGES = [(1, 2, 3), (3, 4), (2,), (4, 3)]


def random_edges(seed, count=60, vertices=9, largest=5):
    draw = random.Random(seed)
    return [draw.sample(range(vertices), draw.randint(1, largest)) for _ in range(count)]


def mask(members, vertices):
    return sum(1 << bit for bit, vertex in enumerate(vertices) if vertex in members)


@pytest.mark.parametrize("seed", range(3))
def test_weights_cut_and_association_are_their_sums(device, seed):
    edges, vertices = [*random_edges(seed, vertices=6), []], [3, 0, 5, 1, 4, 2]
    amounts = torch.randint(-9, 9, (len(edges),), device=device)
    w = hypergraph.weights(edges, vertices, amounts)
    masks, sets = torch.tensor([mask(edge, vertices) for edge in edges]), torch.arange(64)[:, None]
    for result, counted in (
        (w, masks == sets),
        (hypergraph.association(w), masks & ~sets == 0),
        (tp.reference.association(w), masks & ~sets == 0),
        (hypergraph.cut(w), (masks & sets != 0) & (masks & ~sets != 0)),
        (hypergraph.cut(w.float()), (masks & sets != 0) & (masks & ~sets != 0)),
    ):
        assert result.tolist() == (counted * amounts.cpu()).sum(-1).tolist()


def test_a_small_cut_beside_heavy_edges_is_accurate():
    w = hypergraph.weights([(0, 1), (2, 3), (1, 2)], range(4), [1e4, 3e4, 1e-4])
    assert hypergraph.cut(w)[0b0011].item() == pytest.approx(1e-4, rel=1e-6)


def test_edge_weights_get_gradients():
    amounts = torch.rand(4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda a: hypergraph.cut(hypergraph.weights(EDGES, [1, 2, 3, 4], a)), amounts
    )


@pytest.mark.parametrize(
    "form",
    [
        iter,
        lambda edges: map(set, edges),
        lambda edges: dict(enumerate(edges)),
        lambda edges: [np.array(edge) for edge in edges],
        lambda edges: [torch.tensor(edge) for edge in edges],
        lambda edges: [list(torch.tensor(edge)) for edge in edges],
        lambda edges: [edge + edge for edge in edges],
    ],
)
def test_every_form_of_edges_reads_the_same(form):
    w = hypergraph.weights(form(EDGES), torch.tensor([4, 3, 2, 1]))
    assert {a: v for a, v in enumerate(w.tolist()) if v} == {0b1110: 1, 0b0011: 2, 0b0100: 1}
    assert hypergraph.induced(form(EDGES), np.array([[3, 2]])).tolist() == [[0, 1, 1, 1]]


def test_xgi_members_and_hif_files(tmp_path):
    xgi = pytest.importorskip("xgi")
    graph = xgi.Hypergraph({"e": ["a", "b"], "f": ["c", "b"]})
    graph.set_edge_attributes({"f": 2.0, "e": 0.5}, name="weight")
    xgi.write_hif(graph, tmp_path / "graph.json")
    read = xgi.read_hif(tmp_path / "graph.json")
    amounts = read.edges.attrs("weight").asdict()
    w = hypergraph.weights(read.edges.members(dtype=dict), sorted(read.nodes), amounts)
    assert w.tolist() == [0, 0, 0, 0.5, 0, 0, 2, 0]
    members = read.edges.members()
    assert hypergraph.induced(members, members).tolist() == [[0, 0, 1, 1], [0, 1, 0, 1]]
    assert torch.equal(hypergraph.weights(read.edges, ["a", "b", "c"], amounts), w)
    assert hypergraph.weights(read, ["a", "b", "c"]).nonzero().flatten().tolist() == [3, 6]


def test_a_series_of_weights_is_read_by_its_keys():
    pandas = pytest.importorskip("pandas")
    edges, amounts = {"e": (0, 1), "f": (1,)}, pandas.Series({"f": 10.0, "e": 1.0})
    for form in edges, pandas.Series(edges):
        assert hypergraph.weights(form, [0, 1], amounts).tolist() == [0, 0, 10, 1]


def test_a_networkx_graph():
    graph = pytest.importorskip("networkx").path_graph(3)
    assert hypergraph.cut(hypergraph.weights(graph, graph).numpy()).tolist() == [
        0,
        1,
        2,
        1,
        1,
        2,
        1,
        0,
    ]


@pytest.mark.parametrize("n", [0, 1, 4])
def test_induced_marks_every_intersection(n):
    edges, draw = random_edges(n, count=12), random.Random(n)
    sets = [draw.sample(range(11), n) for _ in range(20)]
    for signal, vertices in zip(hypergraph.induced(edges, sets), sets, strict=True):
        marked = {mask(edge, vertices) for edge in edges} - {0}
        assert signal.tolist() == [a in marked for a in range(2**n)]


def test_no_edges():
    assert hypergraph.weights([], ["a", "b"]).tolist() == [0] * 4
    assert hypergraph.induced([], [[1]]).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("weights", (EDGES, [1, 2, 3]), "an edge holds 4, which is not among the vertices"),
        ("weights", (EDGES, [1, 2, 3, 4, 4]), "no vertex twice"),
        ("weights", (EDGES, range(5), [1.0]), r"needs \(4,\): a weight for each edge"),
        ("weights", (EDGES, range(5), {0: 1}), "edges must be one too"),
        ("weights", (EDGES, range(5), [1, None, 1, 1]), "1 edge_weights are NaN or absent"),
        ("induced", (np.array([[1, 2], [3, np.nan]]), [[1]]), "with an empty cell"),
        ("weights", (["ab"], ["a", "b"]), "'ab', but must be a collection of vertices"),
        ("weights", (EDGES, range(50)), "GiB of memory"),
        ("weights", (EDGES, range(1718)), "n is 1718"),
        ("cut", (torch.ones(6),), "cut: w has length 6"),
        ("induced", (EDGES, [[1], [1, 2]]), r"sizes \[1, 2\]"),
        ("induced", (EDGES, []), "is empty"),
        ("induced", (EDGES, [1, 2]), "must be a collection of vertices"),
        ("induced", (EDGES, [["1", "2"]]), "the vertex '1' can be in no edge"),
        ("induced", (EDGES, [range(50)]), "GiB of memory"),
        ("domain_task", ([EDGES], 2), "two hypergraphs or more"),
        ("domain_task", ([EDGES, [(1, 2)]], 3), "hypergraph 1 has no edge of 3 vertices"),
        ("closure_task", (EDGES, 3), 'Try extend="random"'),
    ],
)
def test_bad_input(call, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(hypergraph, call)(*arguments)


def samples(task, label):
    return torch.cat([signals[labels == label, 0] for signals, labels in task])


def test_a_domain_task_has_each_distinct_edge_once():
    graphs = {"first": random_edges(0), "second": random_edges(1)}
    task = hypergraph.domain_task({name: 2 * edges for name, edges in graphs.items()}, n=4)
    for label, edges in enumerate(graphs.values()):
        distinct = {frozenset(edge): edge for edge in reversed(edges) if len(edge) == 4}
        expected = hypergraph.induced(edges, distinct)
        assert sorted(samples(task, label).tolist()) == sorted(expected.tolist())
    assert len(task.test.labels) == round(0.2 * sum(len(split.labels) for split in task))


@pytest.mark.parametrize("extend", ["clique", "random"])
def test_a_closure_task_has_open_sets_that_extend_an_edge(extend):
    edges = random_edges(2, count=120, vertices=20, largest=4)
    task = hypergraph.closure_task(edges, n=4, extend=extend)
    assert task.checksum() == hypergraph.closure_task(edges, n=4, extend=extend).checksum()
    opened, closed = samples(task, 0), samples(task, 1)
    assert 10 < len(opened) <= len(closed) == len({frozenset(e) for e in edges if len(e) == 4})
    assert not torch.cat([opened, closed])[:, -1].any()
    triples = opened[:, [7, 11, 13, 14]]
    assert triples.any(1).all()
    assert triples.any(0).all()
    assert not triples.all(0).any()
    pairs = [mask(pair, range(4)) for pair in combinations(range(4), 2)]
    is_clique = hypergraph.association(opened.flip(-1)).flip(-1)[:, pairs].all(1)
    assert is_clique.all() == (extend == "clique")


def test_a_set_inside_a_larger_edge_is_never_open():
    with pytest.raises(ValueError, match="extends to an open set"):
        hypergraph.closure_task([(1, 2), (1, 2, 3), (1, 2, 3, 4)], n=3, extend="random")


def write_benson(folder, sizes=b"3\n2\n1\n2\n", members=b"1\n2\n3\n3\n4\n2\n4\n3\n", end=""):
    for name, content in ("nverts", sizes), ("simplices", members):
        if content is not None:
            (folder / f"tiny-{name}.txt{end}").write_bytes(content)


def test_benson_files_read_the_same_however_they_were_saved(tmp_path):
    write_benson(tmp_path)
    assert hypergraph.read_benson(str(tmp_path)) == EDGES
    for file in list(tmp_path.iterdir()):
        saved = b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n") + b"\r\n"
        file.with_suffix(".txt.gz").write_bytes(gzip.compress(saved))
        file.rename(file.with_name(f"._{file.name}"))
    assert hypergraph.read_benson(tmp_path) == EDGES


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"members": None}, "tiny-simplices.txt is missing"),
        ({"sizes": None}, "nverts.txt is missing"),
        ({"sizes": b"3\n2\n"}, "tiny-nverts.txt add up to 5, but .* lists 8"),
        ({"sizes": b"9\n-1\n"}, "negative"),
        ({"sizes": b""}, "tiny-nverts.txt must have one integer on each line"),
        ({"sizes": b"4 4\n"}, "one integer on each line, but has 2"),
        ({"members": b"1\n2.5\n"}, "tiny-simplices.txt must have one integer on each line.*2.5"),
        ({"end": ".gz"}, "tiny-nverts.txt.gz must have"),
        ({"end": ".gz", "sizes": gzip.compress(b"3\n2\n")[:-9]}, "tiny-nverts.txt.gz must have"),
    ],
)
def test_a_bad_benson_file_is_named(tmp_path, files, message):
    write_benson(tmp_path, **files)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        hypergraph.read_benson(tmp_path)


def test_edges_that_must_be_read_as_they_come():
    groups = (group for _, group in groupby([0, 1, 2], lambda vertex: vertex // 2))
    assert hypergraph.weights(groups, range(3)).nonzero().flatten().tolist() == [3, 4]
