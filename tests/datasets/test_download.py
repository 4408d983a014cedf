"""The download, against a server on the loopback interface."""

import hashlib
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from qos_keras import InputError
from qos_keras.datasets import download
from qos_keras.datasets.sources import load_wsdream


@pytest.fixture
def server(wsdream_directory, tmp_path, monkeypatch):
    (wsdream_directory / "rtdata.txt").write_text("0 0 0 0.5\n1 0 1 20\n")  # one archive stands for both datasets
    (wsdream_directory / "padding.bin").write_bytes(random.Random(0).randbytes(2**18))
    content = Path(shutil.make_archive(tmp_path / "served", "zip", tmp_path, "dataset1")).read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.server.agent = self.headers["User-Agent"]
            offset = int(self.headers.get("Range", "0").strip("bytes=-")) if self.server.supports_ranges else 0
            self.server.offsets.append(offset)
            status = self.server.statuses.pop(0) if self.server.statuses else 200
            self.send_response(206 if offset else status)
            self.send_header("Content-Length", str(len(content) - offset))
            self.end_headers()
            byte_limit = self.server.byte_limits.pop(0) if self.server.byte_limits else None
            if status == 200:
                self.wfile.write(self.server.transform(content)[offset:][:byte_limit])

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.requests, http_server.transform, http_server.statuses = 0, bytes, []
        http_server.content, http_server.supports_ranges, http_server.byte_limits, http_server.offsets = (
            content,
            False,
            [],
            [],
        )
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("QOS_WSDREAM_URL", f"http://127.0.0.1:{http_server.server_port}/data.zip")
        monkeypatch.setenv("QOS_WSDREAM2_URL", f"http://127.0.0.1:{http_server.server_port}/data2.zip")
        monkeypatch.setenv("QOS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "MD5", hashlib.md5(content).hexdigest())
        monkeypatch.setattr(download, "RETRY", download.RETRY.new(backoff_factor=0))
        yield http_server
        http_server.shutdown()


def test_dataset1_is_downloaded_once_and_a_corrupt_copy_replaced(server, capsys):
    assert len(load_wsdream("wsdream", "rt").observations) == 8
    assert "Downloading" in capsys.readouterr().err
    load_wsdream("wsdream", "tp")
    assert server.requests == 1
    download.get_archive_path().write_bytes(b"corrupt")
    assert len(load_wsdream("wsdream", "rt").observations) == 8


@pytest.mark.parametrize(
    ("transform", "cause"), [(lambda data: data[:100], "Error"), (lambda data: data[::-1], "checksum")]
)
def test_a_bad_download_is_not_kept(server, transform, cause):
    server.transform = transform
    with pytest.raises(InputError, match=f"{cause}.*as data"):
        download.download_archive()
    assert not list(download.get_archive_path().parent.iterdir())


def test_dataset2_is_downloaded_once_and_a_corrupt_copy_replaced(server):
    for _ in range(2):
        data = load_wsdream("wsdream2", "rt")
    assert (data.name, data.probes.time.tolist(), server.requests) == ("wsdream2", [0, 1], 1)
    download.get_archive_path(2).write_bytes(b"corrupt")
    assert len(load_wsdream("wsdream2", "rt").probes) == 2


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data[::-1],
        lambda data: data.replace(b"rtdata", b"xxdata"),
        lambda data: data[: (offset := data.index(b"rtdata.txt") + 12)] + b"??" + data[offset + 2 :],
    ],
)
def test_an_invalid_dataset2_is_not_kept(server, transform):
    server.transform = transform
    with pytest.raises(InputError, match=r"not a valid zip.*dataset#2.*as data"):
        download.download_archive(2)
    assert not list(download.get_archive_path(2).parent.iterdir())


def test_no_connection_says_how_to_pass_a_copy(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match=r"ConnectionError.*as data"):
        download.download_archive()


def test_user_agent_is_set_and_transient_statuses_are_retried(server):
    server.statuses = [429, 503, 500]
    assert download.download_archive().exists()
    assert (server.requests, server.agent.partition("/")[0]) == (4, "gcf-keras")


@pytest.mark.parametrize(("status", "requests"), [(403, 1), (502, 6)])
def test_an_http_error_is_reported_with_its_status(server, status, requests):
    server.statuses = [status] * 9
    with pytest.raises(InputError, match=f"answered {status}.*as data"):
        download.download_archive()
    assert server.requests == requests


@pytest.mark.parametrize("supports_ranges", [True, False])
@pytest.mark.parametrize("dataset", [1, 2])
def test_an_interrupted_body_is_resumed_or_restarted(server, supports_ranges, dataset):
    server.supports_ranges, server.byte_limits = supports_ranges, [2**16, 2**16]
    assert download.download_archive(dataset).read_bytes() == server.content
    assert server.offsets == ([0, 2**16, 2**17] if supports_ranges else [0, 0, 0])
