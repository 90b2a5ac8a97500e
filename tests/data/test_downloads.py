import hashlib
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tercet.common.errors import TercetError
from tercet.data.downloads import Download, fetch_files

FILE_NAME = "set/train.txt"
CONTENT = b"a\tr\tb\n" * 5000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        path = self.server.failures.pop(0) if self.server.failures else self.path
        self.send_response({"/missing": 404, "/unavailable": 503}.get(path, 200))
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(
            {"/truncated": CONTENT[:100], "/corrupt": CONTENT.upper()}.get(path, CONTENT)
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TERCET_DATA", raising=False)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.request_count, server.failures = 0, []
        server.make_manifest = lambda path: {
            FILE_NAME: Download(SHA256, f"http://127.0.0.1:{server.server_port}/{path}")
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_fetch_downloads_once_with_progress_bar_and_again_if_corrupt(server, capsys):
    path = fetch_files([FILE_NAME], server.make_manifest("valid"))[FILE_NAME]
    assert "100%" in capsys.readouterr().err
    fetch_files([FILE_NAME], server.make_manifest("valid"))
    assert (path.read_bytes(), server.request_count) == (CONTENT, 1)
    path.write_bytes(b"corrupt")
    fetch_files([FILE_NAME], server.make_manifest("valid"))
    assert (path.read_bytes(), server.request_count) == (CONTENT, 2)


@pytest.mark.parametrize(
    ("path", "message"), [("truncated", "interrupted"), ("corrupt", "sha256"), ("missing", "404")]
)
def test_failed_download_leaves_no_file(path, message, server, tmp_path):
    with pytest.raises(TercetError, match=message):
        fetch_files([FILE_NAME], server.make_manifest(path))
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_fetch_retries_after_transient_failures(server):
    server.failures = ["/unavailable", "/truncated", "/corrupt"]
    path = fetch_files([FILE_NAME], server.make_manifest("valid"))[FILE_NAME]
    assert (path.read_bytes(), server.request_count) == (CONTENT, 4)


def test_connection_error_lists_every_missing_file(server):
    with socket.socket() as idle_socket:
        idle_socket.bind(("127.0.0.1", 0))
        download = Download(SHA256, f"http://127.0.0.1:{idle_socket.getsockname()[1]}/file")
        with pytest.raises(TercetError, match=r"(?s)TERCET_DATA.*set/a.*set/b"):
            fetch_files(["set/a", "set/b"], {"set/a": download, "set/b": download})


def test_fetch_prefers_and_verifies_tercet_data(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_DATA", str(tmp_path))
    user_path = tmp_path / FILE_NAME
    user_path.parent.mkdir()
    user_path.write_bytes(CONTENT)
    assert fetch_files([FILE_NAME], server.make_manifest("valid")) == {FILE_NAME: user_path}
    user_path.write_bytes(b"other")
    with pytest.raises(TercetError, match="not the published file"):
        fetch_files([FILE_NAME], server.make_manifest("valid"))
    assert (user_path.read_bytes(), server.request_count) == (b"other", 0)


def test_fetch_rejects_truncated_file_without_known_hash(server):
    def make_unhashed_manifest(path):
        return {
            file: entry._replace(sha256="") for file, entry in server.make_manifest(path).items()
        }

    with pytest.raises(TercetError, match="interrupted"):
        fetch_files([FILE_NAME], make_unhashed_manifest("truncated"))
    server.request_count = 0
    for _ in range(2):
        assert (
            fetch_files([FILE_NAME], make_unhashed_manifest("valid"))[FILE_NAME].read_bytes()
            == CONTENT
        )
    assert server.request_count == 1
