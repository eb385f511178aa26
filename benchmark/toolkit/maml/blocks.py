"""Conv, batch norm, ReLU and max-pool, with first and second derivatives written out.

Tasks are groups of channels: activations are [images, tasks * width, H, W], channels last. A block
runs in its constructor and keeps what later passes need:

- `backward` gives the gradients of its input and of its weight, scale and shift;
- `tangent` gives the change in its output when input and parameters move along a direction;
- `tangent_backward` gives the change in `backward`'s results along that direction, which is the
  Hessian times the direction. It follows `backward` and `tangent`.

`d_x` is the change in x, `g_x` the loss's gradient by x, and `dg_x` the change in that gradient. `y` is a
convolution's output, and `r` the reciprocal of its deviation. There is no conv bias: batch norm removes it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .convolution import (
    DirectConvolution,
    WinogradConvolution,
    channels_last,
    convolution_backward,
    winograd_convolution,
)

EPS = 1e-5
PATCH = 27  # the values in 3 × 3 pixels of three colours
# Smaller maps gain little from Winograd's convolution, as much of their tiles is padding.
WINOGRAD_FROM_SIDE = 17
aten = torch.ops.aten

Parameters = list[Tensor]


def _by_position(x: Tensor) -> Tensor:
    """View activations as [images, H * W, channels]."""
    return x.permute(0, 2, 3, 1).view(len(x), -1, x.shape[1])


def _gather(full: Tensor, index: Tensor) -> Tensor:
    """The values of `full` at the places that the pool chose."""
    count, channels, height, width = index.shape
    picked = _by_position(full).gather(1, _by_position(index))
    return picked.view(count, height, width, channels).permute(0, 3, 1, 2)


def _each(values: Tensor) -> Tensor:
    """One value a channel, shaped to broadcast over activations."""
    return values.view(-1, 1, 1)


def _affine(x: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    return channels_last(torch.addcmul(_each(offset), x, _each(slope)))


def _through_relu(change: Tensor, output: Tensor) -> Tensor:
    """`change` where the ReLU's `output` is positive, and 0 elsewhere."""
    return aten.threshold_backward(change, output, 0)


class Patches:
    """Images seen as centred 3 × 3 patches, whose mean and covariance serve every inner step."""

    def __init__(
        self, images: Tensor, counted: int | None = None, product_dtype: torch.dtype | None = None
    ) -> None:
        """Take the moments of the patches of `images` [tasks, count, 3, H, W].

        In every block, batch norm takes its statistics from the first `counted` images of each task, and
        convolutions multiply in `product_dtype`. The defaults are all the images, and their own dtype.
        """
        self.tasks, count = images.shape[:2]
        self.counted = counted or count
        self.dtype = images.dtype
        self.product_dtype = product_dtype or images.dtype
        grouped = channels_last(images.transpose(0, 1).flatten(1, 2))
        self.mean, self.covariance = self._moments(grouped[: self.counted])
        self.images = grouped.to(self.product_dtype)

    def _moments(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # Filters that each copy one of a patch's values.
        copy = torch.eye(PATCH, dtype=images.dtype, device=images.device).expand(self.tasks, -1, -1)
        mean = self._conv(images.mean(0, keepdim=True), copy).mean((0, 2, 3))
        centred = self._conv(images, copy, -mean)
        positions = images.numel() // images.shape[1]
        return mean.view(self.tasks, 1, PATCH), self._products(centred, images) / positions

    def _conv(self, images: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
        weight = channels_last(filters.reshape(-1, 3, 3, 3))
        return channels_last(F.conv2d(images, weight, bias, padding=1, groups=self.tasks))

    def _products(self, y: Tensor, images: Tensor) -> Tensor:
        """Sum each channel of `y` times the patch under it over positions, as [tasks, channels, 27]."""
        unused_filters = channels_last(y.new_empty(y.shape[1], 3, 3, 3))
        _, products = convolution_backward(y, images, unused_filters, self.tasks, by_input=False)
        return products.reshape(self.tasks, -1, PATCH)

    def filter(self, filters: Tensor, shift: Tensor) -> Tensor:
        """Convolve with filters [tasks, width, 27]. The result lasts until the next `correlate`."""
        bias = shift - (filters * self.mean).sum(-1).flatten()
        self._full = self._conv(self.images, filters.to(self.product_dtype), bias.to(self.product_dtype))
        return self._full

    def correlate(self, g: Tensor, index: Tensor, totals: Tensor) -> Tensor:
        """The sum of `g` times the patch that the pool chose. `totals` is the sum of each channel."""
        # The largest array of the whole step; reusing it keeps it in the cache.
        full = self._full
        g = g.to(self.product_dtype)
        aten.max_pool2d_with_indices_backward.grad_input(g, full, 2, 2, 0, 1, False, index, grad_input=full)
        return self._products(full, self.images) - totals.view(self.tasks, -1, 1) * self.mean

    def convolution_for(self, x: Tensor) -> DirectConvolution | WinogradConvolution:
        """The fastest way for a later block to convolve its input `x`."""
        if x.is_cpu and self.product_dtype == self.dtype and x.shape[2] >= WINOGRAD_FROM_SIDE:
            return winograd_convolution(x.shape, self.tasks, self.dtype)
        return DirectConvolution(self.tasks, self.dtype, self.product_dtype)


class FirstBlock:
    """The first block, with its batch norm folded into the filters.

    On centred patches with covariance C, filter w has mean 0 and variance wᵀCw.
    """

    def __init__(self, patches: Patches, weight: Tensor, scale: Tensor, shift: Tensor) -> None:
        self.patches = patches
        self.weight_shape = weight.shape
        self.w = self._rows(weight, PATCH)
        self.scale = self._rows(scale, 1)
        self.cw = self.w @ patches.covariance
        self.r = ((self.w * self.cw).sum(-1, keepdim=True) + EPS).rsqrt()
        self.gain = self.scale * self.r
        y = patches.filter(self.gain * self.w, shift)
        pooled, self.index = F.max_pool2d(y, 2, return_indices=True)
        self.output = pooled.relu_().to(patches.dtype)

    def _rows(self, values: Tensor, length: int) -> Tensor:
        return values.reshape(self.patches.tasks, -1, length)

    def _folded_gradients(self, g_output: Tensor) -> tuple[Tensor, Tensor]:
        """Give the gradients by the folded filter and by the shift."""
        g = _through_relu(g_output, self.output)
        g_shift = g.sum((0, 2, 3))
        return self.patches.correlate(g, self.index, g_shift), g_shift

    def backward(self, g_output: Tensor) -> Parameters:
        self.g_folded, g_shift = self._folded_gradients(g_output)
        self.g_gain = (self.w * self.g_folded).sum(-1, keepdim=True)
        # A filter that grows along Cw raises its own variance, and the norm pulls it back.
        self.pull = self.gain * self.r**2 * self.g_gain
        g_w = self.gain * self.g_folded - self.pull * self.cw
        g_scale = self.r * self.g_gain
        return [g_w.view(self.weight_shape), g_scale.flatten(), g_shift]

    def tangent(self, d_weight: Tensor, d_scale: Tensor, d_shift: Tensor) -> Tensor:
        self.d_w = self._rows(d_weight, PATCH)
        self.d_r = -(self.r**3) * (self.cw * self.d_w).sum(-1, keepdim=True)
        self.d_gain = self._rows(d_scale, 1) * self.r + self.scale * self.d_r
        d_y = self.patches.filter(self.d_gain * self.w + self.gain * self.d_w, d_shift)
        d_pooled = _gather(d_y, self.index).to(self.patches.dtype)
        return _through_relu(d_pooled, self.output)

    def tangent_backward(self, dg_output: Tensor) -> Parameters:
        dg_folded, dg_shift = self._folded_gradients(dg_output)
        r, g_gain = self.r, self.g_gain
        dg_gain = (self.d_w * self.g_folded + self.w * dg_folded).sum(-1, keepdim=True)
        d_pull = r * (g_gain * (self.d_gain * r + 2 * self.gain * self.d_r) + self.gain * r * dg_gain)
        dg_w = self.d_gain * self.g_folded + self.gain * dg_folded
        dg_w -= d_pull * self.cw + self.pull * (self.d_w @ self.patches.covariance)
        dg_scale = self.d_r * g_gain + r * dg_gain
        return [dg_w.view(self.weight_shape), dg_scale.flatten(), dg_shift]


class Block:
    """A later block. It pools before the affine map and the ReLU, which then see a quarter of the values.

    That order needs a positive scale, so a negative one gives its sign to the filter. The input, the
    weight, `g_y` and their changes are kept as the convolution has prepared them.
    """

    def __init__(self, patches: Patches, x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor) -> None:
        self.conv = patches.convolution_for(x)
        self.counted = patches.counted
        self.positions = self.counted * x.shape[2] * x.shape[3]
        self.sign = torch.ones_like(scale).copysign_(scale)
        self.scale = scale.abs()
        self.x = self.conv.prepare_input(x)
        self.weight = self.conv.prepare_weight(self._signed(weight))
        self.y = self.conv.output((self.x, self.weight))
        self.mean, variance = torch.batch_norm_update_stats(self.y[: self.counted], None, None, 0.0)
        self.r = (variance + EPS).rsqrt()
        self.gain = self.scale * self.r
        self.pooled, self.index = F.max_pool2d(self.y, 2, return_indices=True)
        self.output = _affine(self.pooled, self.gain, shift - self.gain * self.mean).relu_()

    def _signed(self, weight: Tensor) -> Tensor:
        return channels_last(weight * self.sign.view(-1, 1, 1, 1))

    def _sums(self, g: Tensor, y: Tensor) -> Parameters:
        """For each channel, the sums of g times the normalised y and of g, in one pass."""
        wanted = [False, True, True]
        _, weighted_sum, plain_sum = aten.native_batch_norm_backward(
            g, y, self.scale, None, None, self.mean, self.r, True, EPS, wanted
        )
        return [weighted_sum, plain_sum]

    def _add_pooled(self, full: Tensor, pooled: Tensor) -> None:
        _by_position(full).scatter_add_(1, _by_position(self.index), _by_position(channels_last(pooled)))

    def backward(self, g_output: Tensor) -> tuple[Tensor, Parameters]:
        self.g = _through_relu(g_output, self.output)
        self.g_scale, self.g_shift = self._sums(self.g, self.pooled)
        # Through the statistics, every counted position gets a gradient that is affine in its own y.
        self.slope = self.gain * self.r * self.g_scale / -self.positions
        offset = self.gain * self.g_shift / -self.positions - self.slope * self.mean
        g_y = _affine(self.y, self.slope, offset)
        if self.counted < len(self.y):
            g_y[self.counted :].zero_()
        self._add_pooled(g_y, self.g * _each(self.gain))
        self.g_y = self.conv.prepare_gradient(g_y)
        g_x, g_weight = self.conv.gradients((self.g_y, self.x, self.weight))
        return g_x, [self._signed(g_weight), self.g_scale * self.sign, self.g_shift]

    def tangent(self, d_x: Tensor, d_weight: Tensor, d_scale: Tensor, d_shift: Tensor) -> Tensor:
        """Give the output's change along a direction, for a batch that is normalised by itself alone."""
        self.d_x = self.conv.prepare_input(d_x)
        self.d_weight = self.conv.prepare_weight(self._signed(d_weight))
        self.d_y = self.conv.output((self.d_x, self.weight), (self.x, self.d_weight))
        weighted_sum, plain_sum = self._sums(self.d_y, self.y)
        self.d_mean = plain_sum / self.positions
        self.d_log_r = -self.r * (weighted_sum / self.positions)
        self.d_gain = d_scale * self.sign * self.r + self.gain * self.d_log_r
        self.d_pooled = _gather(self.d_y, self.index)
        offset = d_shift - self.d_gain * self.mean - self.gain * self.d_mean
        d_output = _affine(self.pooled, self.d_gain, offset).addcmul_(self.d_pooled, _each(self.gain))
        return _through_relu(d_output, self.output)

    def tangent_backward(self, dg_output: Tensor) -> tuple[Tensor, Parameters]:
        dg = _through_relu(dg_output, self.output)
        dg_scale, dg_shift = self._sums(dg, self.pooled)
        moved = self._sums(self.g, self.d_pooled)[0] + self.r * (self.mean - self.d_mean) * self.g_shift
        dg_scale = dg_scale + moved + self.d_log_r * self.g_scale
        d_slope = self.r * (self.d_gain * self.g_scale + self.gain * dg_scale) / -self.positions
        d_slope += self.slope * self.d_log_r
        offset = (self.d_gain * self.g_shift + self.gain * dg_shift) / -self.positions
        offset -= d_slope * self.mean + self.slope * self.d_mean
        dg_y = _affine(self.y, d_slope, offset).addcmul_(self.d_y, _each(self.slope))
        dg_pooled = dg.mul_(_each(self.gain)).addcmul_(self.g, _each(self.d_gain))
        self._add_pooled(dg_y, dg_pooled)
        dg_y = self.conv.prepare_gradient(dg_y)
        dg_x, dg_weight = self.conv.gradients(
            (dg_y, self.x, self.weight), (self.g_y, self.d_x, self.d_weight)
        )
        return dg_x, [self._signed(dg_weight), dg_scale * self.sign, dg_shift]
