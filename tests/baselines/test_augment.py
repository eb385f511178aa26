import colorsys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from scipy.ndimage import gaussian_filter

from fewdiv.toolkit import Views
from fewdiv.toolkit.augment import blur, resized_crop, scale_colours, turn_hue

shares = st.floats(0, 1, width=32, allow_subnormal=False)


@given(st.integers(0, 11), st.integers(0, 7), st.integers(2, 12), st.integers(1, 40), st.booleans())
def test_a_crop_is_pillows(top, left, extent, size, flip):
    image = torch.rand(1, 3, 24, 20)
    box = torch.tensor([top / 24, left / 20, extent / 24, extent / 20]).unsqueeze(1)
    found = resized_crop(image, *box, flip=torch.tensor([flip]), size=size)[0, 1]
    channel = Image.fromarray(image[0, 1].numpy())
    expected = np.array(
        channel.resize((size, size), Image.BILINEAR, (left, top, left + extent, top + extent))
    )
    np.testing.assert_allclose(found, expected[:, ::-1] if flip else expected, atol=1e-4)


def test_blur_is_scipys_away_from_the_edges():
    images, sigmas = torch.rand(3, 3, 32, 32), torch.tensor([0.1, 0.9, 2.0])
    for image, sigma, found in zip(images, sigmas.tolist(), blur(images, sigmas), strict=True):
        expected = gaussian_filter(image, (0, sigma, sigma), truncate=6)
        np.testing.assert_allclose(found[:, 10:22, 10:22], expected[:, 10:22, 10:22], atol=1e-5)


@given(st.tuples(shares, shares, shares), st.floats(-0.5, 0.5))
def test_a_hue_turn_is_colorsys(colour, turns):
    hue, saturation, value = colorsys.rgb_to_hsv(*colour)
    found = turn_hue(torch.tensor(colour).view(1, 3, 1, 1), torch.tensor([turns]))
    np.testing.assert_allclose(
        found.flatten(), colorsys.hsv_to_rgb((hue + turns) % 1, saturation, value), atol=1e-5
    )


@pytest.mark.parametrize("factors", [(1.0, 1.0, 1.0), (0.6, 1.4, 0.7), (1.4, 0.6, 1.3)])
def test_colour_factors_are_pillows(factors):
    pixels = torch.randint(256, (8, 8, 3), dtype=torch.uint8)
    picture = Image.fromarray(pixels.numpy())
    enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    for enhancer, factor in zip(enhancers, factors, strict=True):
        picture = enhancer(picture).enhance(factor)
    found = scale_colours(pixels.movedim(2, 0)[None] / 255, *torch.tensor(factors).unsqueeze(1))
    np.testing.assert_allclose(255 * found[0].movedim(0, 2), np.array(picture), atol=3)


def test_each_image_draws_its_own_box_and_flip():
    ramp = (torch.arange(64) + 0.5) / 64
    image = torch.stack([ramp.expand(64, 64), ramp.expand(64, 64).T, torch.zeros(64, 64)])
    views = Views(min_area=0.2)(image.expand(1000, 3, 64, 64), 8)
    # Pixels 2 and 6 of 8 lie half a box apart.
    width, height = 2 * (views[:, 0, 0, 6] - views[:, 0, 0, 2]), 2 * (views[:, 1, 6, 0] - views[:, 1, 2, 0])
    area, ratio = width.abs() * height, width.abs() / height
    assert area.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([0.2, 0.6, 1], abs=0.04)
    assert [ratio.min(), ratio.max()] == pytest.approx([3 / 4, 4 / 3], abs=0.02)
    assert (width < 0).float().mean() == pytest.approx(0.5, abs=0.05)


def test_jitter_and_greying_happen_as_often_as_asked():
    colour = torch.tensor([0.6, 0.3, 0.1])
    views = Views(0.5, jitter=0.8, grey=0.2, blur=0.5)(colour.view(3, 1, 1).expand(2000, 3, 4, 4), 4)[
        ..., 0, 0
    ]
    assert (views.std(1) < 1e-6).float().mean() == pytest.approx(0.2, abs=0.03)
    assert torch.isclose(views, colour, atol=1e-5).all(1).float().mean() == pytest.approx(0.16, abs=0.03)
