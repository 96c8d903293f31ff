"""Downloads of weights, from a local server."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from ganntk.models.hub import Pretrained, WeightsUnavailableError, find_weights

WEIGHTS = b"weights" * 100
MODEL = Pretrained("example/model", hashlib.sha256(WEIGHTS).hexdigest())


@pytest.fixture
def server(tmp_path, monkeypatch):
    is_done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.request_count += 1
            if server.status is None:
                is_done.wait()
                return
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body, server.request_count = 200, WEIGHTS, 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("GANNTK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(
            "huggingface_hub.hf_hub_url", lambda *_: f"http://127.0.0.1:{server.server_port}/w"
        )
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.2)
        monkeypatch.setattr("time.sleep", lambda _: None)
        yield server
        is_done.set()
        server.shutdown()


def test_cached_weights_need_no_request_and_damaged_ones_are_downloaded_again(server):
    path = find_weights(MODEL, None)
    server.status = 403
    assert find_weights(MODEL, None).read_bytes() == WEIGHTS
    assert server.request_count == 1
    path.write_bytes(WEIGHTS[:-1])
    server.status = 200
    assert find_weights(MODEL, None).read_bytes() == WEIGHTS


@pytest.mark.parametrize(("status", "body"), [(403, b""), (None, b""), (200, b"a login page")])
def test_refusal_silence_and_wrong_content_give_an_error_with_a_hint(server, status, body):
    server.status, server.body = status, body
    with pytest.raises(WeightsUnavailableError, match="`weights`"):
        find_weights(MODEL, None)


def test_weights_in_a_directory_are_verified():
    Path("model.safetensors").write_bytes(WEIGHTS)
    assert find_weights(MODEL, Path()) == Path("model.safetensors")
    Path("model.safetensors").write_bytes(WEIGHTS[:-1])
    with pytest.raises(WeightsUnavailableError, match="has no valid"):
        find_weights(MODEL, Path())
