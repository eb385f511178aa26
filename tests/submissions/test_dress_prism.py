import torch

import fewdiv
from fewdiv.methods.registry import find_method
from fewdiv.runs.check import sample_data


def built(name, budget):
    source = find_method(name)
    return source.build(source.options(budget))


def test_its_partitions_include_those_of_prism_from_one_search(tmp_path):
    data = sample_data("curated", labelled=False)
    ours, prisms = (
        torch.stack(built(name, "smoke").partition(data, fewdiv.Run(cache=tmp_path)))
        for name in ("dress-prism", "prism")
    )
    assert len(ours) > len(prisms) > 0
    assert all(partition in ours.tolist() for partition in prisms.tolist())
    assert len(list(tmp_path.glob("find_factors-*.safetensors"))) == 1
