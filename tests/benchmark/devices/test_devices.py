import pytest
import torch

from fewdiv.devices import choice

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
    monkeypatch.setattr(choice, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "Some ARM"}, raising=False)
    if info:
        (tmp_path / "cpuinfo").write_text(info)
    assert choice.describe_device(torch.device("cpu")) == expected
