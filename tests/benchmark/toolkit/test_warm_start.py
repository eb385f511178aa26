import numpy as np
import pytest
import torch
from toy import make_toy

import fewdiv
from fewdiv import devices
from fewdiv.studies.speed.gpu import first_training
from fewdiv.tasks.partitions import LabelPartitions
from fewdiv.toolkit import LearnerOptions, Network, meta_train
from fewdiv.toolkit.maml import warm_start


def test_a_warm_start_helps_and_is_shared_by_learners(home):
    make_toy()

    def accuracy(**options):
        options |= {"meta_steps": 0, "width": 4, "warm_start_batch": 32}
        return fewdiv.evaluate("supervised-oracle", "toy", budget="smoke", options=options)[0].accuracy

    cold = accuracy(learner="protonet")
    assert accuracy(learner="protonet", warm_start_steps=60) > cold + 3
    assert accuracy(learner="ridge", warm_start_steps=60) > cold + 3
    assert len(list(home.glob("**/warm_start-*.safetensors"))) == 1


def test_the_table_holds_a_sample_of_many_partitions(monkeypatch):
    labelings = np.random.default_rng(0).integers(-1, 200, (5, 3000))
    assert (warm_start.label_table(LabelPartitions(labelings), 0) == labelings.T).all()
    monkeypatch.setattr(warm_start, "MAX_PARTITIONS", 3)
    columns = {tuple(column) for column in warm_start.label_table(LabelPartitions(labelings), 0).T}
    assert len(columns) == 3 and columns < set(map(tuple, labelings))


def test_only_labelled_images_are_drawn_and_the_head_starts_at_zero(tmp_path):
    data = fewdiv.TrainingData(np.random.default_rng(0).integers(0, 256, (200, 16, 16, 3), np.uint8))
    partitions = LabelPartitions([[0, 1] + [-1] * 198])
    options = LearnerOptions(image_size=16, width=4, meta_steps=0, warm_start_steps=5, warm_start_batch=2)
    training = first_training(lambda run: meta_train(run, data, partitions, options))
    assert training.name == "Warm start"
    assert all(training.batch(step)[1].min() >= 0 for step in range(5))
    flat = fewdiv.Run(ways=3, cache=tmp_path).stage(meta_train, data, partitions, options)
    *body, weight, bias = Network(16, 4, ways=3).split(flat)

    assert flat.isfinite().all() and body[0].any()
    assert not weight.any() and not bias.any()


@pytest.mark.parametrize(("has_bfloat16", "used"), [(True, "bfloat16"), (False, "float32")])
def test_the_precision_recorded_is_the_one_used(monkeypatch, tmp_path, has_bfloat16, used):
    class Halves(fewdiv.PartitionMethod):
        def partition(self, data, run):
            return [np.arange(len(data)) % 2]

    def fit(run, asked):
        method = Halves(LearnerOptions(image_size=16, width=4, meta_steps=1, meta_batch=1, precision=asked))
        method.fit(
            fewdiv.TrainingData(np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)), run
        )
        return method.state_dict()

    monkeypatch.setattr(devices, "has_bfloat16", lambda device: has_bfloat16)
    asked, plain = (fit(fewdiv.Run(cache=tmp_path), each) for each in ("bfloat16", "float32"))
    assert (asked["precision"], plain["precision"]) == (used, "float32")
    assert torch.equal(asked["weights"], plain["weights"]) == (used == "float32")
