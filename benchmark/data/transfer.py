"""Moving one file over HTTP, going on from where an earlier try stopped."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3
from requests.structures import CaseInsensitiveDict

from .. import __version__
from ..files import explain_full_disk
from ..progress import track

HUB_PREFIX = "hf://datasets/"
TIMEOUT_SECONDS = 30
USER_AGENT = f"fewdiv/{__version__}"  # Zenodo refuses that of requests
_WHOLE, _PART, _BEYOND_THE_END = 200, 206, 416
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
    `fetch`, because `hf_hub_download` starts from nothing in a later command.
    """
    if not source.startswith(HUB_PREFIX):
        return Address(source)
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import OfflineModeIsEnabled
    from huggingface_hub.utils import build_hf_headers

    owner, name, file = source.removeprefix(HUB_PREFIX).split("/", 2)
    url = hf_hub_url(f"{owner}/{name}", file, repo_type="dataset")
    try:
        metadata = get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS, user_agent=USER_AGENT)
    except OfflineModeIsEnabled:
        raise TransferError("HF_HUB_OFFLINE is set", passing=False) from None
    except Exception as error:  # its releases raise the errors of three different HTTP clients
        response = getattr(error, "response", None)
        if response is None:
            raise TransferError("no connection", passing=True) from None
        raise _refusal(response.status_code) from None
    headers = {}
    if urlsplit(metadata.location).netloc == urlsplit(url).netloc:  # the token goes nowhere else
        headers = build_hf_headers()
    sha256 = metadata.etag if re.fullmatch("[0-9a-f]{64}", metadata.etag or "") else None
    return Address(metadata.location, headers, sha256)


def bytes_in(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def fetch(address: Address, part: Path, title: str) -> None:
    """Complete the file `part`."""
    try:
        with explain_full_disk(part):
            _fetch(address, part, title)
    except urllib3.exceptions.HTTPError:
        raise TransferError("the transfer broke off", passing=True) from None
    except requests.RequestException as error:
        raise TransferError(f"no connection ({type(error).__name__})", passing=True) from None


def _fetch(address: Address, part: Path, title: str) -> None:
    start = bytes_in(part)
    version_file = part.with_suffix(".version")
    headers = CaseInsensitiveDict(address.headers)
    headers["User-Agent"] = USER_AGENT
    headers["Accept-Encoding"] = "identity"
    if start:
        headers["Range"] = f"bytes={start}-"
        if bytes_in(version_file):  # so that a changed file is sent whole
            headers["If-Range"] = version_file.read_text()
    with requests.get(address.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = response.status_code
        span = response.headers.get("Content-Range", "")
        if status == _BEYOND_THE_END and span == f"bytes */{start}":
            return
        if status == _BEYOND_THE_END or (status == _PART and not span.startswith(f"bytes {start}-")):
            part.unlink(missing_ok=True)
            raise TransferError("it cannot go on from the part that is here", passing=True)
        if status == _PART:
            length = span.rpartition("/")[2]
        elif status == _WHOLE:
            if start and response.headers.get("Content-Type", "").startswith("text/html"):
                raise TransferError("it sent a web page", passing=False)  # which must not replace the part
            start = 0
            length = response.headers.get("Content-Length", "")
        else:
            raise _refusal(status)
        total = int(length) if length.isdigit() else 0
        with part.open("ab" if start else "wb") as file, track(title, total, start) as advance:
            version_file.write_text(_version(response))
            for chunk in response.raw.stream(1 << 16, decode_content=False):
                advance(file.write(chunk))
    if bytes_in(part) < total:
        raise TransferError("the transfer broke off", passing=True)


def _version(response: requests.Response) -> str:
    """What If-Range can name the file's version by: a strong ETag, or else its date."""
    tag = response.headers.get("ETag")
    if tag is None or tag.startswith("W/"):
        return response.headers.get("Last-Modified", "")
    return tag


def _refusal(status: int) -> TransferError:
    return TransferError(f"HTTP status {status}", passing=status in _PASSING_STATUSES)
