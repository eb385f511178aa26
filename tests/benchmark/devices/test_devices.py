import pytest
import torch

from fewdiv import devices

EPYC = "processor\t: 0\ncpu family\t: 25\nmodel\t\t: {}\nmodel name\t: AMD EPYC\n\n"


@pytest.mark.parametrize(
    ("info", "instructions", "expected"),
    [
        (EPYC.format(17) * 2, "AVX512", "cpu (AMD EPYC, model 25.17, AVX512)"),
        (EPYC.format(17), "AVX2", "cpu (AMD EPYC, model 25.17, AVX2)"),
        (EPYC.format(1), "AVX2", "cpu (AMD EPYC, model 25.1, AVX2)"),
        ("processor\t: 0\nCPU part\t: 0xd40\n", "SVE256", "cpu (Some ARM, model 0xd40, SVE256)"),
        (None, "DEFAULT", "cpu (Some ARM, DEFAULT)"),
    ],
)
def test_processors_of_one_name_are_told_apart(info, instructions, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "Some ARM"}, raising=False)
    if info:
        (tmp_path / "cpuinfo").write_text(info)
    assert devices.describe_device(torch.device("cpu")) == expected


@pytest.mark.parametrize(
    ("asked", "index"), [("auto", 2), (None, 2), ("cuda", 2), ("cuda:1", 1), ("cuda:0", 0)]
)
def test_the_gpu_is_the_one_named_or_else_the_callers(asked, index, monkeypatch):
    made_current = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", made_current.append)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    devices.prepare(devices.choose_device(asked))
    assert made_current == [torch.device("cuda", index)]


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        ((7, 5), "cuda (card)"),
        ((8, 0), "cuda (card, TF32 convolutions)"),
        ((9, 0), "cuda (card, TF32 convolutions)"),
    ],
)
def test_a_card_that_rounds_to_tf32_is_recorded_as_such(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert devices.describe_device(torch.device("cuda", 0)) == expected
