"""Downloads, from a local server."""

import dataclasses
import hashlib
import http.server
import struct
import threading

import pytest

from ganntk import GanntkError
from ganntk.data import download, load_held_out, named
from tests.data.sources import GREY, assert_pixels, build_settings, load_source, write_file

IMAGES_NAME = "train-images-idx3-ubyte"
FILES = {
    IMAGES_NAME: struct.pack(">4I", 2051, 3, 32, 32) + GREY[:3].tobytes(),
    "train-labels-idx1-ubyte": struct.pack(">2I", 2049, 3) + bytes([9, 0, 1]),
    "t10k-images-idx3-ubyte": struct.pack(">4I", 2051, 1, 32, 32) + GREY[3].tobytes(),
    "t10k-labels-idx1-ubyte": struct.pack(">2I", 2049, 1) + bytes([9]),
}
PARTIAL = f"cache/data/fashion-mnist/{IMAGES_NAME}.part"


@pytest.fixture
def server(monkeypatch, tmp_path):
    """`faults` spoils the next responses, and `offsets` records where each request starts."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = FILES[self.path.removeprefix("/fashion-mnist/")]
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            server.offsets.append(start)
            fault = server.faults.pop(0) if server.faults else None
            start = 0 if fault == "no ranges" else start
            status = 416 if start >= len(body) else 206 if start else 200
            self.send_response(503 if fault == "busy" else status)
            if status == 206:
                self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            body = body[start:]
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write({"truncated": body[:400], "corrupt": body[::-1]}.get(fault, body))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.offsets, server.faults = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        checksums = {name: hashlib.sha256(body).hexdigest() for name, body in FILES.items()}
        small_dataset = dataclasses.replace(named.DOWNLOADS["fashion-mnist"], files=checksums)
        monkeypatch.setitem(named.DOWNLOADS, "fashion-mnist", small_dataset)
        monkeypatch.setenv("GANNTK_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GANNTK_CACHE", str(tmp_path / "cache"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        monkeypatch.setattr(download, "RETRY_DELAY_SECONDS", 0)
        monkeypatch.setattr(download, "CHUNK_BYTES", 100)
        yield server
        server.shutdown()


def test_download_is_retried_and_made_once(server):
    server.faults = ["busy", "truncated", "corrupt"]
    for _ in range(2):
        dataset = load_source("fashion-mnist")
        assert_pixels(dataset, GREY[:3])
        assert dataset.classes == ["Ankle boot", "T-shirt/top", "Trouser"]
        assert server.offsets == [0, 0, 400, 0, 0]


def test_attempts_that_make_progress_are_not_limited(server):
    server.faults = ["truncated"] * 6
    assert_pixels(load_source("fashion-mnist"), GREY[:3])
    assert server.offsets == [*range(0, 2401, 400), 0]


def test_next_command_resumes_a_failed_download(server):
    server.faults = ["truncated"] + ["busy"] * 4
    with pytest.raises(GanntkError, match="503"):
        load_source("fashion-mnist")
    server.offsets.clear()
    assert_pixels(load_source("fashion-mnist"), GREY[:3])
    assert server.offsets == [400, 0]


@pytest.mark.parametrize(
    ("content", "faults", "request_count"),
    [
        (FILES[IMAGES_NAME][:50], ["no ranges"], 2),
        (FILES[IMAGES_NAME], [], 2),
        (b"other bytes", [], 3),
        (bytes(9999), [], 3),
    ],
    ids=["server ignores ranges", "complete", "wrong", "too long"],
)
def test_any_partial_file_gives_the_right_data(server, content, faults, request_count):
    write_file(PARTIAL, content)
    server.faults = faults
    assert_pixels(load_source("fashion-mnist"), GREY[:3])
    assert len(server.offsets) == request_count


def test_wrong_checksum_is_never_kept(server, tmp_path):
    server.faults = ["corrupt"] * 4
    with pytest.raises(GanntkError, match=r"(?s)SHA256.*data\.source"):
        load_source("fashion-mnist")
    kept = {path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()}
    assert kept <= {f".{IMAGES_NAME}.lock"}


def test_test_split_is_downloaded_for_held_out_data(server):
    load_source("fashion-mnist")
    server.faults = ["busy"] * 4
    assert load_held_out(build_settings("fashion-mnist"), 9) is None
    dataset = load_held_out(build_settings("fashion-mnist"), 9)
    assert_pixels(dataset, GREY[3:4])
    assert dataset.classes == ["Ankle boot"]
