from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import torch
from toy import Centroid, make_toy, rows_of

import fewdiv
from fewdiv.methods.registry import find_method


@pytest.fixture(autouse=True)
def toy():
    return make_toy()


class Colours(fewdiv.PartitionMethod):
    def partition(self, data, run):
        return (data.images(slice(None)).mean((2, 3)).T * 255 // 60).long()


def test_the_norm_option_changes_the_declaration():
    results = [
        fewdiv.evaluate("fsda", "toy", budget="smoke", options={"norm": norm})[0]
        for norm in ("batch", "support")
    ]
    assert [(result.transductive, result.overrides) for result in results] == [
        (True, {}),
        (False, {"norm": "support"}),
    ]


@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        ([np.arange(540)], "no partition with 2 classes"),
        ([np.arange(100) % 2], "label 100 images"),
        ([np.zeros(540)], "integer"),
    ],
)
def test_unusable_partitions_are_explained(partitions, message):
    class Bad(fewdiv.PartitionMethod):
        def partition(self, data, run):
            return partitions

    with pytest.raises(fewdiv.InputError, match=message):
        fewdiv.evaluate(Bad, "toy", budget="smoke")


def test_features_are_computed_once_an_image_for_all_seeds_and_shots(toy, tmp_path):
    log = tmp_path / "rows"

    class Means(fewdiv.FeatureMethod):
        def embed(self, images):
            with log.open("a") as file:
                print(*rows_of(images), file=file)
            return images.mean((2, 3))

    how = {"seeds": "0-1", "shots": "1,5", "episodes": 50}
    ours = fewdiv.evaluate(Means, "toy", options={"head": "centroid"}, **how)
    assert sorted(map(int, log.read_text().split())) == toy.labels.test.tolist()
    assert [r.predictions for r in ours] == [r.predictions for r in fewdiv.evaluate(Centroid, "toy", **how)]


def test_a_feature_method_predicts_by_itself_too():
    class Flat(fewdiv.FeatureMethod):
        def embed(self, images):
            return images

    images = torch.rand(2, 4, 3, 4, 4)
    labels = torch.tensor([[0, 1, 1, 0], [1, 1, 0, 0]])
    assert torch.equal(Flat().predict(images, labels, images).argmax(-1), labels)


class Typed(Centroid):
    class Options(fewdiv.Options):
        flag: bool = False
        sizes: tuple[int, ...] = (1,)
        kind: Literal["a", "none"] = "a"
        name: str = ""
        folder: Path | None = Path("x")
        rate: float = 1.0

    presets = {"quick": {"rate": 2.0}}


def test_options_are_parsed_from_text_by_their_types():
    texts = {"flag": "yes", "sizes": "4,8", "kind": "none", "name": "12", "folder": "None", "image_size": "8"}
    expected = Typed.Options(
        flag=True, sizes=(4, 8), kind="none", name="12", folder=None, image_size=8, rate=2.0
    )
    assert find_method(Typed).options("quick", texts) == expected
    assert find_method(Typed).options("paper", {"rate": "1e-3"}).rate == 0.001


def test_presets_add_to_the_inherited_ones():
    class Wider(Colours):
        presets = {"smoke": {"width": 5}}

    options = find_method(Wider).options("smoke")
    assert (options.width, options.warm_start_steps, options.meta_steps) == (5, 4, 4)


def test_a_network_made_in_init_is_seeded_and_stays_in_eval_mode(tmp_path):
    class Projected(fewdiv.FeatureMethod):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.net = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Dropout())

        def fit(self, data, run):
            self.net.eval()

        def state_dict(self):
            return {}

        def embed(self, images):
            assert not self.net[1].training and (np.diff(rows_of(images)) < 0).mean() > 0.3
            return self.net(images.mean((2, 3)))

    both = fewdiv.evaluate(Projected, "toy", seeds="0-1", episodes=50)
    (alone,) = fewdiv.evaluate(Projected, "toy", seeds=1, episodes=50, out=tmp_path, cache=tmp_path)
    assert alone.predictions == both[1].predictions


def test_each_method_gets_its_own_neighbours_and_fresh_globals(tmp_path):
    source = (
        "import fewdiv, toy\nCALLS = []\nclass NAME(toy.Centroid):\n"
        "    def fit(self, data, run):\n        assert not CALLS\n        CALLS.append(1)\n"
        "    def predict(self, *episode):\n        import utils\n"
        "        return utils.SIGN * super().predict(*episode)\n"
    )
    for name, sign in (("Right", 1), ("Wrong", -1)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "utils.py").write_text(f"SIGN = {sign}")
        (tmp_path / name / "m.py").write_text(source.replace("NAME", name))
    results = fewdiv.evaluate(
        [f"{tmp_path}/{n}/m.py:{n}" for n in ("Right", "Wrong")], "toy", seeds="0-1", episodes=20
    )
    assert [result.accuracy > 50 for result in results] == [True, True, False, False]
    assert len({result.code_sha256 for result in results}) == 2
