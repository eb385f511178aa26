"""Pretrained backbones, as methods: their options, refusals and names."""

import shutil
import sys

import numpy as np
import pytest
import torch
from helpers import run_cli
from safetensors.torch import load_file, save_file
from sklearn.decomposition import PCA
from tiny_models import backbone, edit_json, pictures, save_family, transformers
from torch.nn import functional as F
from toy import make_toy

import fewdiv
from fewdiv import InputError
from fewdiv.methods.backbones import backbone_class
from fewdiv.methods.backbones.method import principal_axes, project
from fewdiv.methods.model_folders import result_name
from fewdiv.methods.registry import find_method
from fewdiv.runs.check import check_method
from fewdiv.runs.settings import parse_names
from fewdiv.runs.tuning import save_tuning, tune


@pytest.fixture
def folder(tmp_path):
    save_family("registers", tmp_path / "tiny")
    return tmp_path / "tiny"


def test_a_layers_groups_are_its_class_token_and_regions_without_the_registers(folder):
    _, images = pictures(64)
    method = backbone(folder, image_size=64, layer=1)
    pixels = method.encoder.network.preprocessing.normalised(images)
    model = transformers.AutoModel.from_pretrained(folder)
    tokens = F.layer_norm(model(pixels, output_hidden_states=True).hidden_states[1], [16])
    features, (groups,) = method.encoder.features_and_groups(images)
    torch.testing.assert_close(features, tokens[:, 0], atol=1e-4, rtol=0)
    # After the class token and 4 registers come 8 × 8 patches. The second region is 2 × 2 of them.
    torch.testing.assert_close(groups[:, 2], tokens[:, 5:][:, [2, 3, 10, 11]].mean(1), atol=1e-4, rtol=0)


def test_a_size_between_two_numbers_of_patches_loses_no_pixels(folder):
    images = torch.zeros(2, 3, 35, 35)
    images[1, :, -2:] = 1
    plain, marked = backbone(folder, image_size=35).embed(images)
    assert not torch.allclose(plain, marked, atol=1e-4)


def test_bfloat16_is_near_float32_and_taken_only_where_it_is_native(folder, monkeypatch):
    _, images = pictures(48)
    exact, rounded = (backbone(folder, precision=name).embed(images) for name in ("float32", "bfloat16"))
    assert rounded.dtype == torch.float32
    assert 0 < (exact - rounded).abs().max() < 0.1
    for is_native, expected in ((True, "bfloat16"), (False, "float32")):
        monkeypatch.setattr("fewdiv.devices.has_bfloat16", lambda _, answer=is_native: answer)
        assert backbone(folder, precision="auto").precision == expected
    assert backbone_class(f"hf:{folder}").presets["smoke"]["precision"] == "float32"


def test_the_axes_are_scikit_learns_half_whitened():
    torch.manual_seed(0)
    groups = 5 + torch.randn(200, 2, 6) * torch.arange(1, 7)
    found = project(groups, *principal_axes(groups, 3))[:, 1]
    pca = PCA(3).fit(groups[:, 1])
    expected = pca.transform(groups[:, 1]) / pca.explained_variance_**0.25
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(found.abs(), np.abs(expected), atol=1e-3)


@pytest.mark.parametrize("groups", [torch.zeros(9, 2, 6), torch.eye(6)[:2, None]])
def test_blank_or_few_training_images_give_finite_groups(groups):
    found = project(torch.ones(3, *groups.shape[1:]), *principal_axes(groups, 8))
    assert found.shape[-1] == 8
    assert found.isfinite().all()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf:", "names no model"),
        ("hf:./absent", "neither a folder nor a Hub id"),
        ("hf:owner/model@", "neither a folder nor a Hub id"),
        ("hf:/", "holds no config.json"),
        ("timm:a b", "not the id of a timm model"),
    ],
)
def test_a_bad_address_is_refused_at_once(address, message):
    with pytest.raises(InputError, match=message):
        backbone_class(address)


def drop_weights(folder, part):
    weights = load_file(folder / "model.safetensors")
    kept = {name: value.clone() for name, value in weights.items() if part not in name}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})


def want_remote_code(folder):
    (folder / "code.py").write_text("raise SystemExit('this must never run')")
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "code.Config"})


DAMAGES = {
    r"lacks the weights embeddings\.cls_token": lambda path: drop_weights(path, "cls"),
    "wants to run code of its own": want_remote_code,
    "'bert' model, which is no image encoder": transformers.BertConfig().save_pretrained,
    "masks and shuffles": transformers.ViTMAEConfig().save_pretrained,
    "cannot load its weights.* save_pretrained": lambda path: (path / "model.safetensors").unlink(),
    "cannot load its weights": lambda path: (path / "model.safetensors").write_bytes(b"cut short"),
    "cannot load its configuration": lambda path: (path / "config.json").write_text("{"),
    "cannot load its image processor": lambda path: (path / "preprocessor_config.json").unlink(),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_model_that_cannot_serve_is_refused(folder, tmp_path, message):
    copy = shutil.copytree(folder, tmp_path / "copy")
    DAMAGES[message](copy)
    with pytest.raises(InputError, match=message):
        backbone(copy).embed(torch.rand(1, 3, 48, 48))


def test_only_choose_needs_a_fit(folder):
    images, labels = pictures(48)[1][None], torch.tensor([[1, 0]])
    assert torch.equal(backbone(folder).predict(images, labels, images).argmax(-1), labels)
    with pytest.raises(InputError, match="axes that `fit` learns"):
        backbone(folder, head="choose").predict(images, labels, images)


def test_a_layer_past_the_last_is_refused(folder):
    with pytest.raises(InputError, match=r"no layer 3\. Choose from 1 to 2"):
        backbone(folder, layer=3).embed(torch.rand(1, 3, 48, 48))


@pytest.mark.parametrize(("module", "extra"), [("transformers", "hf"), ("timm", "timm")])
def test_a_missing_extra_gives_the_install_command(monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        backbone_class(f"{extra}:some/model")().embed(torch.rand(1, 3, 48, 48))


def test_all_heads_and_seeds_share_one_pass_and_new_weights_get_another(folder, monkeypatch):
    toy = make_toy()
    counts = []
    forward = transformers.Dinov2WithRegistersModel.forward

    def counted(model, pixels, **arguments):
        if pixels.std(dim=(2, 3)).min() > 1e-3:  # not the blank image that a loaded model is tried on
            counts.append(len(pixels))
        return forward(model, pixels, **arguments)

    def evaluated(**options):
        return fewdiv.evaluate(f"hf:{folder}", "toy", budget="smoke", seeds="0-1", options=options)[0]

    monkeypatch.setattr(transformers.Dinov2WithRegistersModel, "forward", counted)
    monkeypatch.setattr("fewdiv.runs.features.IMAGES_IN_SHARD", 100)
    plain = evaluated()
    chosen = evaluated(head="choose", sharpness=2, penalty=1)
    one_pass = len(toy.labels.test) + plain.options["axis_images"]
    assert sum(counts) == one_pass
    assert min(plain.accuracy, chosen.accuracy) > 80
    assert plain.predictions != chosen.predictions
    assert plain.external_data == ["pretrained weights from the folder tiny (frozen)"]
    assert not chosen.transductive

    weights = load_file(folder / "model.safetensors")
    save_file({name: -value for name, value in weights.items()}, folder / "model.safetensors")
    assert evaluated().inputs != plain.inputs
    assert sum(counts) == 2 * one_pass


def test_choose_keeps_the_contract(tmp_path):
    save_family("resnet", tmp_path)
    findings = check_method(f"hf:{tmp_path}", {"head": "choose"})
    assert {finding.status for finding in findings} == {"passed"}


@pytest.mark.parametrize(
    ("family", "dropped", "is_refused"),
    [("clip", "visual_projection", True), ("clip", "text_", False), ("resnet", "classifier", False)],
)
def test_only_weights_that_the_features_need_must_be_there(family, dropped, is_refused, tmp_path):
    save_family(family, tmp_path / "whole")
    part = shutil.copytree(tmp_path / "whole", tmp_path / "part")
    drop_weights(part, dropped)
    _, images = pictures(48)
    if is_refused:
        with pytest.raises(InputError, match=f"lacks the weights {dropped}"):
            backbone(part).embed(images)
    else:
        assert torch.equal(backbone(part).embed(images), backbone(tmp_path / "whole").embed(images))


def fake_model(folder):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    return folder


def test_each_folder_keeps_one_name_of_its_own_however_it_is_spelt(tmp_path, monkeypatch):
    places = ["a/x/run/last", "b/y/run/last", "c/y/run/last", "d/y/run/last", "tab\there", "w" * 250]
    names = [find_method(f"hf:{fake_model(tmp_path / place)}").name for place in places]
    assert names[:5] == ["hf:last", "hf:run/last", "hf:y/run/last", "hf:y/run/last#2", "hf:tab?here"]
    assert len(names[5]) < 100

    monkeypatch.chdir(tmp_path / "b/y/run")
    assert find_method("hf:last").name == result_name("hf:./last/") == "hf:run/last"
    assert result_name("hf:last[head=choose]") == "hf:run/last[head=choose]"
    shutil.rmtree(tmp_path / "a")
    assert result_name("hf:../../../a/x/run/last") == "hf:last"
    # A folder that was never run must not be shown another's results.
    assert result_name(f"hf:{fake_model(tmp_path / 'new/last')}") == "hf:new/last"
    assert result_name("hf:facebook/dinov2-small") == "hf:facebook/dinov2-small"


def test_commas_separate_methods_except_within_a_methods_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fake_model(tmp_path / "lr=1, wd=0/a,b ")
    (tmp_path / "x,y.py").touch()
    (tmp_path / "dress,fsda").mkdir()
    (tmp_path / "mine,2").mkdir()
    (tmp_path / "mine,2/submission.toml").touch()
    names = ["dress", "fsda", "hf:lr=1, wd=0/a,b ", "x,y.py:Mine", "x,y.py:Other", "mine,2", "hf:owner/model"]
    assert parse_names(",".join(names)) == parse_names(", ".join(names)) == parse_names(names) == names


def test_every_command_takes_a_folder_as_eval_did(folder, tmp_path, monkeypatch):
    make_toy()
    monkeypatch.chdir(tmp_path)
    first, second = (f"hf:{shutil.copytree(folder, f'{run}/rate=1,decay=0')}" for run in ("plain", "mixed"))
    fewdiv.evaluate(f"{first},{second}", "toy", budget="smoke")
    for command in (["report", second], ["compare", second, first], ["leaderboard", "--method", second]):
        outcome = run_cli(*command, "--suite", "toy")
        assert "hf:mixed/rate=1,decay=0" in outcome.out, outcome.err

    tuning = tune(second, "toy", {"penalty": [0.1, 1]}, budget="smoke")
    saved = save_tuning(tuning, "tuned")
    assert not any(str(tmp_path) in file.read_text() for file in saved.iterdir())
    monkeypatch.chdir(folder)
    assert find_method(tmp_path / "submissions/tuned").cls.address.name == str(tmp_path / second[3:])
