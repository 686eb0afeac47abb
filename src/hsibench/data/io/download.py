"""Downloading a public scene's files from the first mirror that has the right checksum."""

import hashlib
import logging
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import pooch
import requests
from filelock import BaseFileLock, FileLock
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError as TransferError

from hsibench.config.scene import RemoteFile
from hsibench.data.io.arrays import detect_placeholder_file
from hsibench.data.io.paths import hash_file
from hsibench.errors import UserError

OFFLINE_VARIABLE = "HSIBENCH_OFFLINE"
TIMEOUT_SECONDS = (5, 30)  # to connect, and between two reads
RETRY_COUNT = 4
BACKOFF_SECONDS = 1.0
MAX_RETRY_AFTER_SECONDS = 330  # Hugging Face's rate limit windows last 5 minutes
RETRY_STATUSES = (429, 500, 502, 503, 504)

logger = logging.getLogger(__name__)


class Downloader:
    """Fetches files into `download_directory`, and writes nowhere else.

    Args:
        download_directory: Its parent is searched for files that the user supplied.
        failures: Receives a sentence for each mirror or file that was rejected.
    """

    def __init__(self, download_directory: Path, failures: list[str]) -> None:
        self._directory = download_directory
        self._failures = failures
        self._unreachable_hosts: set[str] = set()

    def fetch_files(self, files: Sequence[RemoteFile], use_network: bool) -> list[Path]:
        """The paths of `files`, with archives unpacked; empty if one of them is unavailable."""
        paths: list[Path] = []
        for file in files:
            is_archive = file.name.endswith(".zip")
            members_directory = self._directory / Path(file.name).stem
            if not (is_archive and members_directory.is_dir()):
                path = self._find_local_copy(file) or (use_network and self._download(file))
                if not path:
                    return []
                if not is_archive:
                    paths.append(path)
                    continue
                self._unpack_archive(path, members_directory)
            paths += members_directory.rglob("*")
        return paths

    def discard_unverified(self, files: Sequence[RemoteFile]) -> None:
        """Delete the downloads of `files` that have no checksum, so that they are fetched again."""
        for file in files:
            if file.checksum is None:
                (self._directory / file.name).unlink(missing_ok=True)

    def _find_local_copy(self, file: RemoteFile) -> Path | None:
        if file.checksum is None:
            return path if (path := self._directory / file.name).is_file() else None
        algorithm, expected = file.checksum.split(":")
        for path in (self._directory.parent / file.name, self._directory / file.name):
            if path.is_file():
                if hash_file(path, algorithm) == expected:
                    return path
                if path.suffix == ".zip":
                    self._failures.append(f"{path}: has the wrong checksum. Unpack it yourself.")
        return None

    def _create_lock(self) -> BaseFileLock:
        self._directory.mkdir(parents=True, exist_ok=True)
        return FileLock(self._directory / ".lock")

    def _unpack_archive(self, path: Path, members_directory: Path) -> None:
        """Atomically, so that an interruption leaves no truncated member."""
        with self._create_lock(), TemporaryDirectory(dir=self._directory, prefix=".") as directory:
            if not members_directory.exists():
                partial_directory = Path(directory, "members").absolute()
                with _silence_pooch():
                    pooch.Unzip(extract_dir=partial_directory)(str(path), "download", None)
                partial_directory.rename(members_directory)

    def _download(self, file: RemoteFile) -> Path | None:
        if not file.urls:
            return None
        if os.environ.get(OFFLINE_VARIABLE, "") not in ("", "0"):
            self._failures.append(f"Downloads are off, because {OFFLINE_VARIABLE} is set.")
            return None
        with self._create_lock():
            for url in file.urls:
                if urlsplit(url).netloc in self._unreachable_hosts:
                    continue
                try:
                    self._retrieve(url, file)  # finds the file if another process has fetched it
                except (UserError, OSError, ValueError) as error:
                    self._failures.append(f"{url}: {self._describe_error(url, error)}.")
                    continue
                for partial_path in self._directory.glob(f".{file.name}.*.part"):
                    partial_path.unlink()
                return self._directory / file.name
        return None

    def _retrieve(self, url: str, file: RemoteFile) -> None:
        url_hash = hashlib.sha256(url.encode()).hexdigest()[:8]
        partial_path = self._directory / f".{file.name}.{url_hash}.part"
        if file.checksum is None:  # nothing would reveal that the remote file has changed since
            partial_path.unlink(missing_ok=True)

        def download(url: str, output_path: str, _: object) -> None:
            logger.warning("Downloading %s", url)
            _transfer(url, partial_path, file.name)
            if kind := detect_placeholder_file(partial_path.replace(output_path)):
                raise UserError(f"sent {kind}, not the data")

        with _silence_pooch():
            pooch.retrieve(url, file.checksum, file.name, self._directory, downloader=download)

    def _describe_error(self, url: str, error: Exception) -> str:
        if isinstance(error, UserError):
            return str(error)
        if not isinstance(error, requests.RequestException):
            if isinstance(error, OSError):
                return f"cannot be saved in {self._directory} ({error.strerror})"
            return "sent a file with the wrong checksum"
        failed_url = str(error.request.url) if error.request is not None else url
        prefix = "" if failed_url == url else f"redirects to {failed_url.partition('?')[0]}, which "
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        if isinstance(error, requests.TooManyRedirects):
            return "redirects in a loop"
        if isinstance(error, requests.HTTPError) and error.response is not None:
            status = f"HTTP {error.response.status_code} {error.response.reason}"
            if error.response.status_code == 407:
                return f"the proxy answered {status}. Check HTTP_PROXY and HTTPS_PROXY"
            return f"{prefix}answered {status}"
        if isinstance(error, requests.exceptions.ProxyError):
            return f"the proxy failed ({cause}). Check HTTP_PROXY and HTTPS_PROXY"
        if isinstance(error, requests.exceptions.SSLError):
            return (
                f"{prefix}failed the TLS certificate check ({cause}). If your network has its own "
                "certificate authority, set REQUESTS_CA_BUNDLE to its certificate"
            )
        if isinstance(error, requests.ConnectionError | requests.Timeout):
            self._unreachable_hosts.add(urlsplit(failed_url).netloc)
            return f"{prefix}cannot be reached ({cause})"
        return f"the request failed ({cause})"


class _LoggedRetry(Retry):
    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        seconds = super().get_retry_after(response)
        window = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
        if seconds is None and window and response.status == 429:
            seconds = min(int(window[1]), MAX_RETRY_AFTER_SECONDS)
        if seconds:
            logger.warning("HTTP %d: the server asks to retry in %.0f s.", response.status, seconds)
        return seconds


def _transfer(url: str, path: Path, title: str) -> None:
    """Append the rest of `url` to `path`, resuming until RETRY_COUNT attempts add nothing."""
    retry = _LoggedRetry(
        total=RETRY_COUNT,
        connect=0,
        other=0,
        status_forcelist=RETRY_STATUSES,
        backoff_factor=BACKOFF_SECONDS,
        retry_after_max=MAX_RETRY_AFTER_SECONDS,
        raise_on_status=False,
    )
    largest_size, stalled_count = 0, 0
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        while stalled_count < RETRY_COUNT:
            time.sleep(BACKOFF_SECONDS * stalled_count)
            offset = path.stat().st_size if path.exists() else 0
            headers = {"Accept-Encoding": "identity"} | (
                {"Range": f"bytes={offset}-"} if offset else {}
            )
            with session.get(
                url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as response:
                if offset and response.status_code == 416:  # nothing follows the offset
                    return
                response.raise_for_status()
                if _write_body(response, path, offset if response.status_code == 206 else 0, title):
                    return
            size = path.stat().st_size
            stalled_count = 0 if size > largest_size else stalled_count + 1
            largest_size = max(size, largest_size)
    raise UserError(f"the transfer was interrupted after {largest_size:,} bytes")


def _write_body(response: requests.Response, path: Path, offset: int, title: str) -> bool:
    """Write the body at `offset` of `path`, and return whether all of it arrived."""
    from tqdm import tqdm

    length = int(response.headers.get("Content-Length", 0))
    # On stdout, which the workflow leaves on the terminal.
    progress = tqdm(
        desc=title,
        file=sys.stdout,
        disable=None,
        unit="B",
        unit_scale=True,
        initial=offset,
        total=offset + length if length else None,
    )
    with progress, path.open("ab" if offset else "wb") as file:
        try:
            # read1 returns what has arrived, so an interruption loses none of it.
            while chunk := response.raw.read1(2**20, decode_content=True):
                progress.update(file.write(chunk))
        except TransferError:
            return False
    return True


@contextmanager
def _silence_pooch() -> Iterator[None]:
    pooch_logger = pooch.get_logger()
    was_disabled, pooch_logger.disabled = pooch_logger.disabled, True
    try:
        yield
    finally:
        pooch_logger.disabled = was_disabled
