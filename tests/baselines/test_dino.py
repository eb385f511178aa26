"""Loading DINOv2, on a tiny model of the same architecture."""

import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from fewdiv import InputError
from fewdiv.runs.check import check_method
from fewdiv.toolkit import Dino

transformers = pytest.importorskip("transformers")
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny-dino")
    config = transformers.Dinov2WithRegistersConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=14, image_size=28
    )
    transformers.Dinov2WithRegistersModel(config).save_pretrained(path)
    return path


def test_features_are_the_class_token_of_normalised_pixels(folder):
    images = torch.rand(2, 3, 28, 28)
    mean, deviation = (
        torch.tensor(values).view(3, 1, 1)
        for values in (
            transformers.image_utils.IMAGENET_DEFAULT_MEAN,
            transformers.image_utils.IMAGENET_DEFAULT_STD,
        )
    )
    tokens = transformers.AutoModel.from_pretrained(folder)((images - mean) / deviation).last_hidden_state
    torch.testing.assert_close(Dino(folder, CPU)(images), tokens[:, 0])


def test_methods_and_seeds_share_the_features(fit, folder, tmp_path):
    for name, seed in (("cactus-dino", 0), ("dress-no-disentangle", 1)):
        assert folder.name in fit(name, seed=seed, dino=folder, meta_steps=1).external_data[0]
    assert len(list(tmp_path.glob("fits/encode_with_dino-*.safetensors"))) == 1


def test_dino_ridge_keeps_the_contract(folder):
    assert {finding.status for finding in check_method("dino-ridge", {"dino": folder})} == {"passed"}


def test_a_size_that_would_cut_off_pixels_is_refused(fit):
    with pytest.raises(InputError, match="multiple of 14"):
        fit("dino-ridge", image_size=64)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("damage", ["absent", "cut short"])
def test_a_damaged_folder_says_how_to_get_one(folder, tmp_path, name, damage):
    file = shutil.copytree(folder, tmp_path / "copy") / name
    if damage == "absent":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(InputError, match="--set dino=FOLDER"):
        Dino(file.parent, CPU)


def test_a_folder_of_another_model_is_refused(tmp_path):
    transformers.Dinov2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"holds a 'dinov2' model.* `--set dino=FOLDER`"):
        Dino(tmp_path, CPU)


def test_random_weights_never_stand_in(folder, tmp_path):
    file = shutil.copytree(folder, tmp_path / "copy") / "model.safetensors"
    save_file(
        {name: value for name, value in load_file(folder / file.name).items() if "cls" not in name}, file
    )
    with pytest.raises(InputError, match=r"lacks the weights embeddings\.cls_token"):
        Dino(file.parent, CPU)


def test_an_unreachable_hub_says_how_to_name_a_folder(monkeypatch):
    def unreachable(*args, **kwargs):
        raise OSError("We couldn't connect.\nCheck your connection.")

    monkeypatch.setattr(transformers.PretrainedConfig, "get_config_dict", unreachable)
    with pytest.raises(InputError, match=r"couldn't connect\. Download .* `--set dino=FOLDER`"):
        Dino(None, CPU)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match="pip install"):
        Dino(None, CPU)
