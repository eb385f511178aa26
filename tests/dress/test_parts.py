from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.metrics import adjusted_rand_score

import fewdiv
from fewdiv.data.catalog import catalog
from fewdiv.dress import Dress, DressOptions, fdae, fdae_maps, lsd, partitions, parts
from fewdiv.dress.parts import PatchFeatures, agreed_axes
from fewdiv.methods.registry import find_method


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def tiny_options(**changes):
    return DressOptions(encoder="parts", encoder_size="tiny", **changes)


def test_agreed_axes_are_the_leading_generalised_eigenvectors(monkeypatch):
    monkeypatch.setattr(parts, "DISAGREEMENT_FLOOR", 0)
    folded, disagreement = torch.randn(2, 500, 5) @ torch.randn(2, 5, 5)
    axes = agreed_axes(folded, disagreement, 2)
    _, vectors = scipy.linalg.eigh(np.cov(folded.T.numpy()), np.cov(disagreement.T.numpy()))
    cosines = torch.cosine_similarity(axes, torch.from_numpy(vectors).flip(1)[:, :2], dim=0)
    assert cosines.abs().tolist() == pytest.approx([1, 1], abs=1e-4)
    assert float((folded @ axes).var(0).mean()) == pytest.approx(1, abs=1e-3)


def test_patch_features_ignore_mirroring_and_a_colour_cast():
    features, images = PatchFeatures(filters=4, length=6), 0.8 * torch.rand(40, 3, 16, 16)
    fitted = features.fit(images)
    assert fitted.std() > 0.5
    torch.testing.assert_close(features(images.flip(-1)), fitted)
    cast = torch.tensor([0.2, 0.0, 0.1]).view(3, 1, 1)
    torch.testing.assert_close(features(images + cast), fitted, atol=0.02, rtol=0)


def test_slots_find_independent_parts_and_their_clusters_follow_each_part(monkeypatch):
    """Each image is three bands, and each band shows one of three mirrored textures."""
    generator = np.random.default_rng(0)
    textures = generator.integers(40, 216, (3, 16, 8, 3))
    textures = np.concatenate([textures, textures[:, :, ::-1]], axis=2)
    shown = generator.integers(0, 3, (300, 3))
    pixels = np.full((300, 16, 16, 3), 128)
    for band, rows in enumerate([slice(0, 2), slice(7, 9), slice(14, 16)]):
        pixels[:, rows] = textures[shown[:, band], rows]
    pixels += generator.integers(-4, 5, pixels.shape)

    data = fewdiv.TrainingData(pixels.astype(np.uint8))
    shuffled = data.images(slice(None)).movedim(1, -1).flatten(1)
    order = torch.cdist(shuffled, torch.tensor(pixels / 255).float().flatten(1)).argmin(1)
    monkeypatch.setitem(parts.RECIPES, "tiny", replace(parts.TINY, filters=8, slot_width=4))
    found = partitions(data, fewdiv.Run(), tiny_options(concepts=12, clusters=3, encoder_steps=300))
    for band in shown[order].T:
        assert max(adjusted_rand_score(band, labels) for labels in found) > 0.9


@pytest.mark.parametrize("count", [3, 50])
def test_blank_or_very_few_images_give_finite_slots(count):
    data = fewdiv.TrainingData(np.zeros((count, 16, 16, 3), np.uint8), concepts=4)
    assert fewdiv.dress.codes(data, fewdiv.Run(), tiny_options()).isfinite().all()


def test_inspect_shows_each_image_with_its_masks():
    pixels = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), np.uint8)
    method = Dress(tiny_options(concepts=3, clusters=2, image_size=16))
    assert method.inspect(fewdiv.TrainingData(pixels), fewdiv.Run())["masks"].shape == (8, 4, 3, 16, 16)


def test_the_part_encoder_has_no_published_size():
    with pytest.raises(fewdiv.InputError, match="encoder_size to tiny or small"):
        DressOptions(encoder="parts").recipe(fewdiv.TrainingData(np.zeros((2, 16, 16, 3), np.uint8)))


@pytest.mark.parametrize(
    ("budget", "kind", "recipe"),
    [
        ("quick", "faces", parts.SMALL),
        ("quick", "curated", fdae_maps.SMALL),
        ("paper", "curated", fdae.PUBLISHED),
        ("paper", "faces", lsd.PUBLISHED),
    ],
)
@pytest.mark.parametrize("name", ["dress", "dress-ridge", "dress-joint-cluster"])
def test_faces_get_the_part_encoder_but_at_paper(name, budget, kind, recipe):
    data = fewdiv.TrainingData(np.zeros((2, 16, 16, 3), np.uint8), kind=kind, concepts=recipe.concepts)
    assert find_method(name).options(budget).recipe(data) == recipe


def test_options_that_are_left_open_resolve_to_the_published_values():
    published = {"encoder": "lsd", "encoder_steps": 200_000, "encoder_batch": 128, "concepts": 12}
    assert DressOptions().resolved(catalog()["celeba"]) == published
    assert DressOptions(encoder="mine.py:Vae").resolved(catalog()["celeba"]) == {}
