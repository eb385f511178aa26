import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from fewdiv.toolkit.maml.convolution import WinogradConvolution


def errors(images, tasks, width, height, across, dtype):
    """Of the output and both gradients, against torch's convolution in float64 and relative to its size."""
    torch.manual_seed(0)
    x, g_y = torch.randn(2, images, tasks * width, height, across, dtype=torch.float64)
    weight = torch.randn(tasks * width, width, 3, 3, dtype=torch.float64)
    y = F.conv2d(x.requires_grad_(), weight.requires_grad_(), padding=1, groups=tasks)
    expected = [y, *torch.autograd.grad(y, (x, weight), g_y)]

    conv = WinogradConvolution(x.shape, tasks, dtype)
    with torch.no_grad():
        operands = conv.prepare_input(x.to(dtype)), conv.prepare_weight(weight.to(dtype))
        found = [conv.output(operands), *conv.gradients((conv.prepare_gradient(g_y.to(dtype)), *operands))]
        return [float((a - b).norm() / b.norm()) for a, b in zip(found, expected, strict=True)]


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 4), st.integers(1, 14), st.integers(1, 14))
def test_equals_torchs_convolution_at_any_shape(images, tasks, width, height, across):
    assert errors(images, tasks, width, height, across, torch.float64) == pytest.approx([0, 0, 0], abs=1e-12)


def test_float32_keeps_five_digits_at_the_papers_shape():
    assert max(errors(2, 1, 32, 42, 42, torch.float32)) < 1e-5
