"""The real wandb client, against a mock server on the loopback interface."""

import json
import os
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

API_KEY = "k" * 40


class MockWandbHandler(BaseHTTPRequestHandler):
    """The responses follow what the client's source code expects."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        response = self.handle_graphql(json.loads(body)) if self.path == "/graphql" else {}
        content = json.dumps(response).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def handle_graphql(self, request):
        operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
        self.server.requests[operation] = variables = request.get("variables") or {}
        if operation == "upsertView" and self.server.denies_permission:
            return {"errors": [{"message": "permission denied"}], "data": None}
        viewer = {"viewer": {"id": "1", "entity": "lab", "username": "user"}}
        page_info = {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}
        view = {"id": "Vmlldzox", "spec": variables.get("spec")}
        responses = {
            "GetProjects": {"models": {"pageInfo": page_info, "edges": []}},
            "CreateProject": {"result": {"inserted": True}},
            "upsertView": {"upsertView": {"view": view}},
        }
        return {"data": responses.get(operation, viewer)}

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockWandbHandler) as server:
        server.requests, server.denies_permission = {}, False
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish_report(server, tmp_path):
    def run_command(**variables):
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("WANDB_")
        } | {
            "HOME": str(tmp_path),
            "NETRC": str(tmp_path / "netrc"),
            "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "WANDB_ERROR_REPORTING": "false",
        }
        command = [sys.executable, "-m", "tercet", "report", "runs", "--wandb"]
        streams = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        process = subprocess.run(command, cwd=tmp_path, env=environment | variables, **streams)
        assert (tmp_path / "report.html").is_file()
        assert "Traceback" not in process.stderr
        return process

    return run_command


def test_published_report_has_table_and_panels_of_compared_runs(
    make_run, publish_report, server, tmp_path
):
    for name, wandb_id, val_mrr in (("x|<b>", "idx", 0.25), ("y", "idy", 0.75)):
        run_directory = make_run({"model.name": name, "logger.project": "tercet"}, val_mrr)
        log_directory = run_directory / f"wandb/run-1-{wandb_id}"
        log_directory.mkdir(parents=True)
        (log_directory / f"run-{wandb_id}.wandb").touch()
    # `wandb login` writes this entry.
    (tmp_path / "netrc").write_text(
        f"machine 127.0.0.1:{server.server_port} login u password {API_KEY}"
    )
    process = publish_report()
    assert process.returncode == 0, process.stderr
    assert "/lab/tercet/reports/2-runs-on-demo--Vmlldzox" in process.stderr
    view = server.requests["upsertView"]
    assert (view["entityName"], view["projectName"]) == ("lab", "tercet")
    blocks = {block["type"]: block for block in json.loads(view["spec"])["blocks"]}
    first_row, second_row = blocks["markdown-block"]["content"].splitlines()[2:]
    assert "0.7500" in first_row and r"x\|\<b\>" in second_row
    panel_grid = json.dumps(blocks["panel-grid"])
    for expected in ('["idx", "idy"]', "per_relation", "select/mrr"):
        assert expected in panel_grid


def test_missing_api_key_writes_page_and_sends_no_request(make_run, publish_report, server):
    make_run()
    process = publish_report()
    assert process.returncode == 1 and "wandb login" in process.stderr
    assert not server.requests


def test_server_error_is_reported(make_run, publish_report, server):
    make_run()
    server.denies_permission = True
    process = publish_report(WANDB_API_KEY=API_KEY)
    assert process.returncode == 1 and "permission denied" in process.stderr
