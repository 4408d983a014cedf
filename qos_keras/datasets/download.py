"""Download of the official WS-DREAM datasets #1 and #2 into the user's cache."""

import os
import zipfile
import zlib
from importlib import metadata
from pathlib import Path, PurePosixPath

import pooch
import requests
from requests.adapters import HTTPAdapter, Retry
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from ..errors import InputError, format_option

URL = "https://zenodo.org/records/1133476/files/wsdream_dataset1.zip?download=1"
MD5 = "dde1f1f275d78d65b27015447f9db0e5"
URL2 = "https://zenodo.org/records/1133476/files/wsdream_dataset2.zip?download=1"  # no checksum is known for it
RETRY = Retry(5, connect=1, status_forcelist=[429, *range(500, 600)], backoff_factor=1, raise_on_status=False)
_TIMEOUT_SECONDS = 30


def get_archive_path(dataset: int = 1) -> Path:
    """Get the path of a dataset's archive in the cache, whether or not it exists."""
    return Path(os.environ.get("QOS_CACHE") or pooch.os_cache("gcf-keras")) / f"wsdream_dataset{dataset}.zip"


def download_archive(dataset: int = 1) -> Path:
    """Download the archive of dataset 1 or 2, unless the cache holds a valid copy, and return its path."""
    url = os.environ.get("QOS_WSDREAM_URL", URL) if dataset == 1 else os.environ.get("QOS_WSDREAM2_URL", URL2)
    path = get_archive_path(dataset)
    pooch.get_logger().setLevel("WARNING")
    try:
        if dataset == 1:
            pooch.retrieve(url, f"md5:{MD5}", path.name, path.parent, downloader=_download_file)
        elif not _is_valid_dataset2(path):
            path.unlink(missing_ok=True)
            pooch.retrieve(url, None, path.name, path.parent, downloader=_download_dataset2)
    except (OSError, ValueError) as error:
        simulated = format_option("data", "simulated" if dataset == 1 else "simulated:50x200x48")
        raise InputError(
            f"Could not download WS-DREAM from {url} into {path.parent} ({_describe_error(error)}). Get "
            f"dataset#{dataset} from wsdream.github.io and pass its directory or zip file as {format_option('data')}, "
            f"or try the package with {simulated}."
        ) from error
    return path


def _download_dataset2(url: str, path: str, _pooch: object) -> None:
    _download_file(url, path, None)
    if not _is_valid_dataset2(Path(path)):
        raise InputError("it is not a valid zip file with rtdata.txt")


def _is_valid_dataset2(path: Path) -> bool:
    """Test whether `path` is a zip file that holds the response times and has correct checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {PurePosixPath(name).name.lower() for name in archive.namelist()}
            return "rtdata.txt" in names and archive.testzip() is None
    except OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError:
        return False


def _download_file(url: str, path: str, _pooch: object) -> None:
    """Download `url` to `path`. An interrupted body is resumed, or restarted if the server ignores `Range`."""
    progress = Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True))
    with requests.Session() as session, open(path, "wb") as file, progress:
        session.headers["User-Agent"] = f"gcf-keras/{metadata.version('gcf-keras')}"  # Zenodo refuses the default
        session.headers["Accept-Encoding"] = "identity"  # so that a range counts the bytes of the file
        for scheme in "http://", "https://":
            session.mount(scheme, HTTPAdapter(max_retries=RETRY))
        task = progress.add_task("Downloading WS-DREAM", total=None)
        retry, largest_size = RETRY, 0
        while True:
            headers = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
            with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
                response.raise_for_status()
                if response.status_code != requests.codes.partial_content:
                    file.seek(0)
                    file.truncate()
                    progress.reset(task, total=int(response.headers.get("Content-Length", 0)) or None)
                try:
                    for chunk in response.iter_content(2**16):
                        progress.advance(task, file.write(chunk))
                    return
                except requests.RequestException:  # the adapter's retries end when the headers arrive
                    if file.tell() > largest_size:  # only attempts without progress count against the limit
                        retry, largest_size = RETRY, file.tell()
                    if not retry.total:
                        raise
            retry = retry.increment("GET", url)
            retry.sleep()


def _describe_error(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, InputError):
        return str(error)
    return "its checksum is wrong" if "MD5 hash" in str(error) else type(error).__name__
