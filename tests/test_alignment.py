from itertools import permutations

import pytest
import torch

import triton_powerset as tp
from tests.accuracy import assert_matches
from triton_powerset._contract import TRANSFORM_LIMITS
from triton_powerset.hypergraph import align, supergraph, vertex_patterns


def relabellings(w):
    n = w.shape[-1].bit_length() - 1
    return torch.stack([tp.permute_elements(w, order) for order in permutations(range(n))])


@pytest.mark.parametrize("batch", [2, 40])
def test_vertex_patterns(device, batch):
    w = torch.rand(batch, 3, 32, device=device)
    assert_matches(TRANSFORM_LIMITS, vertex_patterns, tp.reference.vertex_patterns, w)


def test_the_patterns_of_a_sample_do_not_depend_on_the_batch():
    w = torch.rand(64, 256)
    assert torch.equal(vertex_patterns(w)[:4], vertex_patterns(w[:4]))
    assert vertex_patterns(torch.empty(0, 2**30)).shape == (0, 30, 31)


@pytest.mark.parametrize("shape", [(16,), (2, 16)])
def test_every_relabelling_aligns_to_the_same_signal(shape):
    w = torch.rand(shape)
    copies = relabellings(w)
    assert torch.equal(align(copies, w), w.expand_as(copies))
    (canonical,) = align(copies).unique(dim=0)
    assert any(torch.equal(canonical, copy) for copy in copies)
    assert (vertex_patterns(canonical).view(-1, 4, 5).sum((0, 2)).diff() < 0).all()


def test_equal_degrees_are_told_apart_by_the_sizes_of_their_edges():
    w = tp.hypergraph.weights([(0,), (1, 2), (2,)], range(3)).bool()
    assert len(align(relabellings(w)).unique(dim=0)) == 1


def test_no_relabelling_is_nearer_to_the_template():
    w, template = torch.rand(2, 32)
    assert torch.equal(align(w, template), tp.reference.align(w, template).float())


def test_a_template_is_aligned_with_itself_despite_ties():
    assert all(torch.equal(align(w, w), w) for w in torch.rand(100, 16) < 0.2)


def test_gradients_go_back_to_the_old_places():
    w = torch.rand(3, 16, requires_grad=True)
    align(w).square().sum().backward()
    assert torch.equal(w.grad, 2 * w)


def test_a_supergraph_is_the_mean_of_aligned_samples():
    w, scales = torch.rand(16), torch.rand(7, 1)
    template = supergraph(relabellings(w)[::3][:7] * scales)
    torch.testing.assert_close(template, align(w) * scales.mean())


def test_nothing_to_align():
    assert align(torch.ones(0, 8), torch.ones(8)).shape == (0, 8)
    assert align(torch.ones(2, 1)).tolist() == [[1], [1]]
    assert vertex_patterns(torch.ones(2, 1)).shape == (2, 0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: align(w, w), r"needs that of one sample: \(8,\)"),
        (lambda w: align(w / 0), "NaN or infinite"),
        (lambda w: align(w[None, None]), "at most three axes"),
        (lambda w: supergraph(w[:0]), "no samples"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(2, 8))


def test_the_patterns_of_large_integers_are_exact():
    w = torch.tensor([0, 2**53 + 1, -3, 2**62])
    assert tp.hypergraph.vertex_patterns(w).tolist() == [[0, 2**53 + 1, 2**62], [0, -3, 2**62]]


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_template_is_found_on_any_scale(scale):
    template = scale * torch.rand(16, dtype=torch.float64)
    relabelled = tp.permute_elements(template, [2, 0, 3, 1])
    assert torch.equal(tp.hypergraph.align(relabelled, template), template)
