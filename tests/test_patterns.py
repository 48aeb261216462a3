import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import triton_powerset as tp
from tests.accuracy import SHIFTS


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("subset", [(), (2, 0), range(4)])
def test_a_pattern_is_the_row_of_the_filters_matrix(device, shift, subset):
    h = torch.randn(3, 16, device=device)
    exact = tp.reference.matched_pattern(h, subset, shift=shift)
    torch.testing.assert_close(tp.matched_pattern(h, subset, shift=shift), exact.float())


def test_a_filter_that_responds_to_nothing_has_no_pattern():
    assert tp.matched_pattern(torch.tensor([1.0, -1.0]), []).tolist() == [0, 0]


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_pattern_has_norm_one_on_any_scale(scale):
    h = scale * torch.tensor([1, 4, 2, 0], dtype=torch.float64)
    assert tp.matched_pattern(h, [0]).tolist() == pytest.approx([0.8, 0.6, 0, 0])


@pytest.mark.parametrize("hops", [1, 2])
def test_a_layers_patterns_are_the_directions_of_its_gradients(hops):
    layer = tp.nn.PowersetConv(2, 3, n=4, hops=hops, shift="union")
    rows = torch.func.jacrev(lambda x: layer(x)[:, 0b0101])(torch.zeros(2, 16))
    expected = rows / rows.norm(dim=(1, 2), keepdim=True)
    torch.testing.assert_close(layer.matched_patterns({0, 2}), expected)


def test_the_lattice_has_a_dot_for_each_set_and_a_line_for_each_cover():
    ax = tp.plot_lattice(np.arange(8.0), "abc", Figure().subplots())
    lines, dots = ax.collections
    assert dots.get_array().tolist() == list(range(8))
    assert dots.get_offsets()[:, 1].tolist() == [0, 1, 1, 2, 1, 2, 2, 3]
    assert len({tuple(place) for place in dots.get_offsets().tolist()}) == 8
    assert [top[1] - bottom[1] for bottom, top in lines.get_segments()] == [1] * 12
    assert [text.get_text() for text in ax.texts[:4]] == ["∅", "{a}", "{b}", "{a,b}"]


@pytest.mark.parametrize("shape", [(2, 8), (512,)])
def test_only_one_small_signal_is_drawn(shape):
    with pytest.raises(ValueError, match="one signal with n of at most 8"):
        tp.plot_lattice(torch.ones(shape))
