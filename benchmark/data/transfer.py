"""Moving one file over HTTP, going on from where an earlier try stopped."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3

from ..files import explain_full_disk
from ..progress import track

HUB_PREFIX = "hf://datasets/"
TIMEOUT_SECONDS = 30
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)


class TransferError(Exception):
    """A source did not deliver. `passing` says whether another try may help."""

    def __init__(self, problem: str, passing: bool) -> None:
        super().__init__(problem)
        self.passing = passing


@dataclass(frozen=True)
class Address:
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    sha256: str | None = None


def resolve(source: str) -> Address:
    """Where a source's bytes are. A source is a URL, or `hf://datasets/OWNER/NAME/FILE`.

    huggingface-hub knows the user's endpoint and token and the file's checksum. The transfer is left to
    `fetch`, because the library's own starts again from nothing after an interruption.
    """
    if not source.startswith(HUB_PREFIX):
        return Address(source)
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import OfflineModeIsEnabled
    from huggingface_hub.utils import build_hf_headers

    owner, name, file = source.removeprefix(HUB_PREFIX).split("/", 2)
    url = hf_hub_url(f"{owner}/{name}", file, repo_type="dataset")
    try:
        metadata = get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
    except OfflineModeIsEnabled:
        raise TransferError("HF_HUB_OFFLINE is set", passing=False) from None
    except Exception as error:  # its releases raise the errors of three different HTTP clients
        status = getattr(getattr(error, "response", None), "status_code", None)
        raise (_refusal(status) if status else TransferError("no connection", passing=True)) from None
    on_hub = urlsplit(metadata.location).netloc == urlsplit(url).netloc  # the token goes nowhere else
    sha256 = metadata.etag if re.fullmatch("[0-9a-f]{64}", metadata.etag or "") else None
    return Address(metadata.location, build_hf_headers() if on_hub else {}, sha256)


def fetch(address: Address, part: Path, title: str) -> None:
    """Complete the file `part`."""
    try:
        with explain_full_disk(part):
            _fetch(address, part, title)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        broke = isinstance(error, urllib3.exceptions.HTTPError)
        problem = "the transfer broke off" if broke else f"no connection ({type(error).__name__})"
        raise TransferError(problem, passing=True) from None


def _fetch(address: Address, part: Path, title: str) -> None:
    have, version = part.stat().st_size if part.exists() else 0, part.with_suffix(".version")
    headers = address.headers | {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
        if version.exists() and (known := version.read_text()):  # so that a changed file is sent whole
            headers["If-Range"] = known
    with requests.get(address.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status, span = response.status_code, response.headers.get("Content-Range", "")
        if status == 416 and span == f"bytes */{have}":
            return
        if status == 416 or (status == 206 and not span.startswith(f"bytes {have}-")):
            part.unlink(missing_ok=True)
            raise TransferError("it cannot go on from the part that is here", passing=True)
        if status not in (200, 206):
            raise _refusal(status)
        if response.headers.get("Content-Type", "").startswith("text/html") and have and status == 200:
            raise TransferError("it sent a web page", passing=False)  # which must not replace the part
        have = have if status == 206 else 0
        length = span.rpartition("/")[2] if status == 206 else response.headers.get("Content-Length", "")
        total = int(length) if length.isdigit() else 0
        with part.open("ab" if have else "wb") as file, track(title, total, have) as advance:
            tag = response.headers.get("ETag", "W/")
            version.write_text(response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
            for chunk in response.raw.stream(1 << 16, decode_content=False):
                advance(file.write(chunk))
    if part.stat().st_size < total:
        raise TransferError("the transfer broke off", passing=True)


def _refusal(status: int) -> TransferError:
    return TransferError(f"HTTP status {status}", passing=status in _PASSING_STATUSES)
