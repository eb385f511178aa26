"""Each family's features, preprocessing and layers, against its own library."""

import math
import os

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from tiny_models import (
    BLOCKS,
    FAMILIES,
    PATCHES,
    SQUARE,
    TEXT,
    backbone,
    class_token,
    edit_json,
    pictures,
    pooled,
    save_family,
    transformers,
)
from torch.nn import functional as F

from fewdiv import InputError
from fewdiv.methods.backbones.network import find_patches, trial_images

REAL = {
    "facebook/dinov2-small": pooled,
    "microsoft/resnet-50": pooled,
    "google/vit-base-patch16-224": class_token,
}


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)


def tower_of(model):
    return getattr(model, "vision_model", model.base_model if "For" in type(model).__name__ else model)


def own_maps(name, model, pixels):
    """Each layer's class token or None, and its patches [N, C, H, W]."""
    family, tower = FAMILIES[name], tower_of(model)
    output = tower(pixels, output_hidden_states=True)
    states = output.get("reshaped_hidden_states", output.hidden_states)
    if name.startswith("siglip"):
        states = [tower.embeddings(pixels)]
        for block in tower.encoder.layers:
            state = block(states[-1], None)
            states.append(state[0] if isinstance(state, tuple) else state)
    for state in states[family.first :]:
        if state.ndim == 4:
            yield None, state.movedim(-1, 1) if name == "hiera" else state
        else:
            patches = state[:, family.before : state.shape[1] - family.after].mT
            yield (
                state[:, 0] if family.before else None,
                patches.unflatten(2, (math.isqrt(patches.shape[2]), -1)),
            )


@pytest.mark.parametrize("name", FAMILIES)
def test_features_and_layers_are_those_of_the_models_own_processor_and_forward_pass(name, tmp_path):
    model, processor = save_family(name, tmp_path)
    given, images = pictures(40)
    pixels = processor(given, return_tensors="pt").pixel_values
    expected = FAMILIES[name].features(model, tower_of(model)(pixels))
    assert not torch.allclose(*expected, atol=1e-3), "these weights are too weak to tell anything"
    encoder = backbone(tmp_path).encoder
    assert_close(encoder.features(images), expected)

    _, layers = encoder.network(pixels)
    for layer, (token, patches) in zip(layers, own_maps(name, model, pixels), strict=True):
        assert_close(layer.patches.movedim(-1, 1), patches)
        assert_close(layer.class_token, token)

    # At a size of the user's, the whole image is only normalised.
    whole = {"do_resize": False} | (
        {"do_center_crop": False} if "crop_size" in FAMILIES[name].processing else {}
    )
    pixels = processor(given, return_tensors="pt", **whole).pixel_values
    assert_close(encoder.network.preprocessing.normalised(images), pixels)


@pytest.mark.parametrize("name", ["clip", "siglip", "blip"])
def test_two_towers_give_their_image_embedding_at_any_size(name, tmp_path):
    model, processor = save_family(name, tmp_path)
    given, images = pictures(32)
    pixels = processor(
        given, do_resize=False, return_tensors="pt", **{"do_center_crop": False} if name == "clip" else {}
    )
    output = model.get_image_features(pixels.pixel_values, interpolate_pos_encoding=True)
    assert_close(backbone(tmp_path, image_size=32).embed(images), getattr(output, "pooler_output", output))


@pytest.mark.parametrize("name", REAL)
def test_real_models_give_their_own_features(name):
    if os.environ.get("CI") != "true" and not try_to_load_from_cache(name, "model.safetensors"):
        pytest.skip(f"{name} is not downloaded; CI=true downloads it")
    given, images = pictures(64)
    processor = transformers.AutoImageProcessor.from_pretrained(name, use_fast=False)
    model = transformers.AutoModel.from_pretrained(name).requires_grad_(False)
    expected = REAL[name](model, model(processor(given[:1], return_tensors="pt").pixel_values))
    torch.testing.assert_close(backbone(name).embed(images[:1]), expected, atol=1e-3, rtol=1e-3)


def test_layer_one_is_the_first_stage_where_no_embedding_comes_before_it(tmp_path):
    model, processor = save_family("segformer", tmp_path)
    given, images = pictures(48)
    stages = model(**processor(given, return_tensors="pt"), output_hidden_states=True).hidden_states
    for number, stage in enumerate(stages, 1):
        expected = F.layer_norm(stage.movedim(1, -1), stage.shape[1:2]).mean((1, 2))
        assert_close(backbone(tmp_path, layer=number).embed(images), expected)


def test_a_model_that_does_not_take_the_size_gets_the_whole_image_at_its_own(tmp_path, capsys):
    model, _ = save_family("swin", tmp_path)
    _, images = pictures(16)
    enlarged = F.interpolate(images, 48, mode="bilinear", antialias=True)
    expected = model.swin(2 * enlarged - 1).pooler_output
    assert_close(backbone(tmp_path, image_size=16).embed(images), expected)
    assert "does not take 16 px, so it gets those images at 48 px" in capsys.readouterr().err


@pytest.mark.parametrize("named", [None, "DINOv3ViTImageProcessorFast"])
def test_a_plain_processor_needs_no_class_of_its_own(named, tmp_path):
    model, processor = save_family("dinov3", tmp_path)
    edit_json(tmp_path / "preprocessor_config.json", image_processor_type=named)
    given, images = pictures(48)
    assert_close(
        backbone(tmp_path).embed(images), model(**processor(given, return_tensors="pt")).pooler_output
    )


def test_a_processor_that_does_not_resize_gives_the_model_the_image_as_it_is(tmp_path):
    model, processor = save_family("dinov3", tmp_path)
    edit_json(tmp_path / "preprocessor_config.json", do_resize=False)
    given, images = pictures(40)
    expected = model(**processor(given, do_resize=False, return_tensors="pt")).pooler_output
    assert_close(backbone(tmp_path).embed(images), expected)


def test_patches_are_found_among_other_tokens_but_only_in_rows():
    patches = F.unfold(trial_images(32, 32), 8, stride=8).mT
    others = torch.ones(5, 9, patches.shape[-1])
    assert find_patches([torch.cat([others[:, :2], patches, others], dim=1)]) == {27: slice(2, 18)}
    assert find_patches([torch.cat([patches.mean(1, keepdim=True), patches], dim=1)]) == {17: slice(1, 17)}
    in_columns = patches.unflatten(1, (4, 4)).transpose(1, 2).flatten(1, 2)
    for tokens in (in_columns, patches.flip(1), patches[:, :12], others):
        with pytest.raises(ValueError, match="no square of patches"):
            find_patches([tokens])


def test_a_square_number_of_tokens_that_are_no_patches_is_refused(tmp_path):
    groups = {"depths": [1, 1], "num_group_tokens": [4, 0], "num_output_groups": [4, 4]}
    config = transformers.GroupViTConfig(vision_config=PATCHES | groups, text_config=TEXT)
    torch.manual_seed(0)
    transformers.GroupViTModel(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(**SQUARE).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"among a layer's 4 tokens.*FeatureMethod"):
        backbone(tmp_path).embed(torch.rand(1, 3, 48, 48))


def test_a_processor_that_gives_no_image_is_refused(tmp_path):
    if not hasattr(transformers, "Siglip2VisionModel"):
        pytest.skip("this transformers has no SigLIP 2")
    transformers.Siglip2VisionConfig(**BLOCKS).save_pretrained(tmp_path)
    transformers.Siglip2ImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"turns a picture into \[256, 768\]"):
        backbone(tmp_path).embed(torch.rand(1, 3, 48, 48))


TINY_TIMM = {"depth": 2, "embed_dim": 16, "num_heads": 2}


@pytest.mark.parametrize(
    ("name", "arguments", "is_projected"),
    [
        ("resnet10t", {}, False),
        ("test_vit", {}, False),
        ("test_convnext", {}, False),
        ("vit_base_patch32_clip_224.laion2b", TINY_TIMM, True),
        ("vit_base_patch32_clip_224.laion2b_ft_in1k", TINY_TIMM, False),
        ("vit_base_patch32_clip_224.laion2b", TINY_TIMM | {"num_classes": 10}, False),
    ],
)
def test_timms_features_are_those_of_its_own_transform_and_forward_pass(
    name, arguments, is_projected, monkeypatch
):
    timm = pytest.importorskip("timm")
    create_model = timm.create_model

    def random_model(name, pretrained=False, **more):
        torch.manual_seed(0)
        return create_model(name, **arguments, **more).eval()

    monkeypatch.setattr(timm, "create_model", random_model)
    model = random_model(name)
    if not is_projected:
        model.reset_classifier(0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    given, images = pictures(64)
    assert_close(
        backbone(name, "timm").embed(images), model(torch.stack([transform(each) for each in given]))
    )
    _, layers = backbone(name, "timm", image_size=64).encoder.features_and_groups(images)
    assert {groups.shape[:2] for groups in layers} == {(2, 17)}
