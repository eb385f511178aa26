"""Conv, batch norm, ReLU and max-pool, with first and second derivatives written out.

Tasks are groups of channels: activations are [images, tasks * width, H, W], channels last. A block
runs in its constructor and keeps what later passes need:

- `backward` gives the gradients of its input and of its weight, scale and shift;
- `tangent` gives the change in its output when input and parameters move along a direction;
- `tangent_backward` gives the change in `backward`'s results along that direction, which is the
  Hessian times the direction. It follows `backward` and `tangent`.

`d_x` is the change in x and `g_x` the loss's gradient by x. There is no conv bias: batch norm removes it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

EPS = 1e-5
aten = torch.ops.aten

Parameters = list[Tensor]


def _conv_gradients(g_y: Tensor, x: Tensor, weight: Tensor, tasks: int, of_input: bool = True) -> Parameters:
    padding, wanted = [weight.shape[-1] // 2] * 2, [of_input, True, False]
    return aten.convolution_backward(
        g_y, x, weight, None, [1, 1], padding, [1, 1], False, [0, 0], tasks, wanted
    )


def _by_position(x: Tensor) -> Tensor:
    """[images, H * W, channels], as a view."""
    return x.permute(0, 2, 3, 1).view(len(x), -1, x.shape[1])


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _gather(full: Tensor, index: Tensor) -> Tensor:
    """The values of `full` at the places that the pool chose."""
    count, channels, height, width = index.shape
    picked = _by_position(full).gather(1, _by_position(index))
    return picked.view(count, height, width, channels).permute(0, 3, 1, 2)


def _each(values: Tensor) -> Tensor:
    """One value a channel, shaped to broadcast over activations."""
    return values.view(-1, 1, 1)


class Patches:
    """Images seen as centred 3 × 3 patches, whose mean and covariance serve every inner step."""

    def __init__(self, images: Tensor, reference: int | None = None) -> None:
        """`images` is [tasks, count, 3, H, W]. Statistics come from the first `reference` of each task."""
        self.tasks, count = images.shape[:2]
        self.reference = reference or count
        self.images = _channels_last(images.transpose(0, 1).flatten(1, 2))
        counted = self.images[: self.reference]
        # Filters that each copy one of a patch's 27 values.
        copy = torch.eye(27, dtype=images.dtype, device=images.device).expand(self.tasks, -1, -1)
        self.mean = self._conv(counted.mean(0, keepdim=True), copy).mean((0, 2, 3)).view(self.tasks, 1, 27)
        centred = self._conv(counted, copy, -self.mean.flatten())
        products = self._products(centred, counted)
        self.covariance = products / (counted.numel() // counted.shape[1])

    def _conv(self, images: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
        weight = _channels_last(filters.reshape(-1, 3, 3, 3))
        return _channels_last(F.conv2d(images, weight, bias, padding=1, groups=self.tasks))

    def _products(self, y: Tensor, images: Tensor) -> Tensor:
        filters = _channels_last(y.new_empty(y.shape[1], 3, 3, 3))
        products = _conv_gradients(y, images, filters, self.tasks, of_input=False)[1]
        return products.reshape(self.tasks, -1, 27)

    def filter(self, filters: Tensor, shift: Tensor) -> Tensor:
        """Convolve with filters [tasks, width, 27]. The result lasts until the next `correlate`."""
        self._full = self._conv(self.images, filters, shift - (filters * self.mean).sum(-1).flatten())
        return self._full

    def correlate(self, g: Tensor, index: Tensor, totals: Tensor) -> Tensor:
        """The sum of `g` times the patch that the pool chose. `totals` is the sum of each channel."""
        # The largest array of the whole step; reusing it keeps it in the cache.
        full = self._full
        aten.max_pool2d_with_indices_backward.grad_input(g, full, 2, 2, 0, 1, False, index, grad_input=full)
        return self._products(full, self.images) - totals.view(self.tasks, -1, 1) * self.mean


class FirstBlock:
    """On centred patches with covariance C, filter w has mean 0 and variance wᵀCw: the norm folds into w."""

    def __init__(self, patches: Patches, weight: Tensor, scale: Tensor, shift: Tensor) -> None:
        self.patches, self.weight_shape = patches, weight.shape
        self.w, self.scale = self._rows(weight, 27), self._rows(scale, 1)
        self.cw = self.w @ patches.covariance
        self.r = ((self.w * self.cw).sum(-1, keepdim=True) + EPS).rsqrt()
        self.gain = self.scale * self.r
        pooled, self.index = F.max_pool2d(patches.filter(self.gain * self.w, shift), 2, return_indices=True)
        self.output = pooled.relu_()

    def _rows(self, values: Tensor, length: int) -> Tensor:
        return values.reshape(self.patches.tasks, -1, length)

    def _folded_gradients(self, g_output: Tensor) -> tuple[Tensor, Tensor]:
        """By the folded filter and by the shift."""
        g = aten.threshold_backward(g_output, self.output, 0)
        g_shift = g.sum((0, 2, 3))
        return self.patches.correlate(g, self.index, g_shift), g_shift

    def backward(self, g_output: Tensor) -> Parameters:
        self.g_folded, g_shift = self._folded_gradients(g_output)
        self.along = (self.w * self.g_folded).sum(-1, keepdim=True)
        self.pull = self.gain * self.r**2 * self.along
        g_w = self.gain * self.g_folded - self.pull * self.cw
        return [g_w.view(self.weight_shape), (self.r * self.along).flatten(), g_shift]

    def tangent(self, d_weight: Tensor, d_scale: Tensor, d_shift: Tensor) -> Tensor:
        self.d_w = self._rows(d_weight, 27)
        self.d_r = -(self.r**3) * (self.cw * self.d_w).sum(-1, keepdim=True)
        self.d_gain = self._rows(d_scale, 1) * self.r + self.scale * self.d_r
        d_y = self.patches.filter(self.d_gain * self.w + self.gain * self.d_w, d_shift)
        return aten.threshold_backward(_gather(d_y, self.index), self.output, 0)

    def tangent_backward(self, dg_output: Tensor) -> Parameters:
        dg_folded, dg_shift = self._folded_gradients(dg_output)
        r, along = self.r, self.along
        d_along = (self.d_w * self.g_folded + self.w * dg_folded).sum(-1, keepdim=True)
        d_pull = r * (along * (self.d_gain * r + 2 * self.gain * self.d_r) + self.gain * r * d_along)
        dg_w = self.d_gain * self.g_folded + self.gain * dg_folded
        dg_w -= d_pull * self.cw + self.pull * (self.d_w @ self.patches.covariance)
        return [dg_w.view(self.weight_shape), (self.d_r * along + r * d_along).flatten(), dg_shift]


class Block:
    """Pools before the affine map and the ReLU, on a quarter of the values.

    That order needs a positive scale, so a negative one gives its sign to the filter.
    """

    def __init__(self, x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, reference: int) -> None:
        self.x, self.reference, self.tasks = x, reference, x.shape[1] // weight.shape[1]
        self.sign = torch.ones_like(scale).copysign_(scale)
        self.weight, self.scale = self._signed(weight), scale.abs()
        self.y = self._conv(x, self.weight)
        self.count = reference * x.shape[2] * x.shape[3]
        self.mean, variance = torch.batch_norm_update_stats(self.y[:reference], None, None, 0.0)
        self.r = (variance + EPS).rsqrt()
        self.gain = self.scale * self.r
        self.pooled, self.index = F.max_pool2d(self.y, 2, return_indices=True)
        self.output = _affine(self.pooled, self.gain, shift - self.gain * self.mean).relu_()

    def _signed(self, weight: Tensor) -> Tensor:
        return _channels_last(weight * self.sign.view(-1, 1, 1, 1))

    def _conv(self, x: Tensor, weight: Tensor) -> Tensor:
        return _channels_last(F.conv2d(x, weight, padding=1, groups=self.tasks))

    def _sums(self, g: Tensor, y: Tensor) -> Parameters:
        """For each channel, the sums of g times the normalised y and of g, in one pass."""
        wanted = [False, True, True]
        return aten.native_batch_norm_backward(
            g, y, self.scale, None, None, self.mean, self.r, True, EPS, wanted
        )[1:]

    def _add_pooled(self, full: Tensor, pooled: Tensor) -> None:
        _by_position(full).scatter_add_(1, _by_position(self.index), _by_position(_channels_last(pooled)))

    def backward(self, g_output: Tensor) -> tuple[Tensor, Parameters]:
        self.g = aten.threshold_backward(g_output, self.output, 0)
        self.g_scale, self.g_shift = self._sums(self.g, self.pooled)
        # Through the statistics, every counted position gets a gradient that is affine in its own y.
        self.slope = self.gain * self.r * self.g_scale / -self.count
        self.g_y = _affine(
            self.y, self.slope, self.gain * self.g_shift / -self.count - self.slope * self.mean
        )
        if self.reference < len(self.y):
            self.g_y[self.reference :] = 0
        self._add_pooled(self.g_y, self.g * _each(self.gain))
        g_x, g_weight, _ = _conv_gradients(self.g_y, self.x, self.weight, self.tasks)
        return g_x, [self._signed(g_weight), self.g_scale * self.sign, self.g_shift]

    def tangent(self, d_x: Tensor, d_weight: Tensor, d_scale: Tensor, d_shift: Tensor) -> Tensor:
        """Only for a batch that gives its own statistics, as a support set does."""
        self.d_x, self.d_weight = d_x, self._signed(d_weight)
        self.d_y = self._conv(d_x, self.weight).add_(self._conv(self.x, self.d_weight))
        spread, self.d_mean = (total / self.count for total in self._sums(self.d_y, self.y))
        self.d_log_r = -self.r * spread
        self.d_gain = d_scale * self.sign * self.r + self.gain * self.d_log_r
        self.d_pooled = _gather(self.d_y, self.index)
        offset = d_shift - self.d_gain * self.mean - self.gain * self.d_mean
        d_output = _affine(self.pooled, self.d_gain, offset).addcmul_(self.d_pooled, _each(self.gain))
        return aten.threshold_backward(d_output, self.output, 0)

    def tangent_backward(self, dg_output: Tensor) -> tuple[Tensor, Parameters]:
        dg = aten.threshold_backward(dg_output, self.output, 0)
        dg_scale, dg_shift = self._sums(dg, self.pooled)
        moved = self._sums(self.g, self.d_pooled)[0] + self.r * (self.mean - self.d_mean) * self.g_shift
        dg_scale = dg_scale + moved + self.d_log_r * self.g_scale
        d_slope = self.r * (self.d_gain * self.g_scale + self.gain * dg_scale) / -self.count
        d_slope += self.slope * self.d_log_r
        offset = (self.d_gain * self.g_shift + self.gain * dg_shift) / -self.count
        offset -= d_slope * self.mean + self.slope * self.d_mean
        dg_y = _affine(self.y, d_slope, offset).addcmul_(self.d_y, _each(self.slope))
        self._add_pooled(dg_y, dg.mul_(_each(self.gain)).addcmul_(self.g, _each(self.d_gain)))
        dg_x, dg_weight, _ = _conv_gradients(dg_y, self.x, self.weight, self.tasks)
        more_x, more_weight, _ = _conv_gradients(self.g_y, self.d_x, self.d_weight, self.tasks)
        return dg_x.add_(more_x), [self._signed(dg_weight + more_weight), dg_scale * self.sign, dg_shift]


def _affine(x: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    return _channels_last(torch.addcmul(_each(offset), x, _each(slope)))
