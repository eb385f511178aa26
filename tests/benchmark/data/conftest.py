import io
import socket
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Fail any test that looks up a host other than this one."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"The test tried to reach {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


class Samples:
    """Makes files whose images spell out their own labels, as stripes that survive JPEG and resizing."""

    @staticmethod
    def striped(bits, size, box=None, kind="PNG", mode="RGB"):
        """Black and white stripes that fill `box`, on red."""
        left, top, right, bottom = box or (0, 0, *size)
        stripes = Image.fromarray(np.array([bits], np.uint8) * 255)
        image = Image.new("RGB", size, "red")
        image.paste(stripes.resize((right - left, bottom - top), Image.Resampling.NEAREST), (left, top))
        image.convert(mode).save(content := io.BytesIO(), kind, quality=95, subsampling=0, compress_level=1)
        return content.getvalue()

    @staticmethod
    def stripes(images, count):
        """The bits of stored images, which must be the same in their first and last lines."""
        columns = ((np.arange(count) + 0.5) * images.shape[2] / count).astype(int)
        assert np.ptp(images, axis=3).max() < 60, "the red margin shows"
        top, bottom = (images[:, line][:, columns, 1] > 127 for line in (0, -1))
        assert np.array_equal(top, bottom)
        return top.astype(int)

    @staticmethod
    def folder(path, files):
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    @staticmethod
    def archive(path, files):
        """A zip or tar with its members in reverse order."""
        path.parent.mkdir(parents=True, exist_ok=True)
        members = [(name, c.encode() if isinstance(c, str) else c) for name, c in reversed(files.items())]
        if path.suffix == ".zip":
            with zipfile.ZipFile(path, "w") as archive:
                for name, content in members:
                    archive.writestr(name, content)
            return path
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
            for name, content in members:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return path


@pytest.fixture(scope="session")
def samples():
    return Samples
