"""Who gets an answer, and how the command starts and ends."""

import os
import re
import signal
import socket
import subprocess
from http.client import HTTPConnection

import psutil
import pytest

from tests.browse.serving import ROWS
from tests.helpers import BIN, run
from ttsstream.browse import server as browse_server


def test_every_answer_needs_the_token(server):
    paths = [each.canonical for each in server._runner.app.router.resources() if each.canonical.startswith("/api/")]
    wrong = [{}, {"Authorization": "Bearer é"}, {"Authorization": f"Bearer {server.token[:-1]}"}]
    wrong.append({"Cookie": f"token={server.token}"})

    assert len(paths) > 10
    assert {server.request("POST", path, "{}", headers)[0] for path in paths for headers in wrong} == {401}


@pytest.mark.parametrize(
    "host, status",
    [
        ("localhost:9", 200),
        ("[::1]:9", 200),
        ("127.0.0.1", 200),
        ("rebound.invalid:9", 403),
        ("localhost.invalid", 403),
    ],
)
def test_only_this_machines_names_are_served_with_any_port(server, host, status):
    headers = {"Host": host, "Authorization": f"Bearer {server.token}"}

    assert server.request("GET", "/", None, headers)[0] == status
    assert server.request("POST", "/api/dataset", "{}", headers)[0] == status


def test_the_page_may_load_only_its_own_files_and_no_other_site_may_ask(server):
    _, headers, _ = server.request("GET", "/")
    status, preflight, _ = server.request("OPTIONS", "/api/page", None, {"Origin": "http://localhost:9"})

    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "Set-Cookie" not in headers
    assert status == 405
    assert "Access-Control-Allow-Origin" not in preflight
    assert server.request("GET", "/../server.py")[0] == 404


@pytest.mark.parametrize(
    "name, message",
    [
        ("page", {"count": 10**6}),
        ("page", {"sort": "source_bytes"}),
        ("page", {"filter": {"ranges": [{"column": "text", "least": 1}]}}),
        ("page", {"filter": {"ranges": [{"column": "snr", "least": float("nan")}]}}),
        ("clip", {"row": -1}),
        ("remove", {"row": ROWS, "removed": True}),
        ("correct", {"row": 1, "text": "\ud800"}),
        ("undo", {"change": 7}),
    ],
)
def test_a_wrong_request_is_refused_and_changes_nothing(server, name, message):
    assert server.ask(name, 400, **message)["error"]
    assert server.ask("marks")["revision"] == 0


def test_a_port_that_is_taken_is_an_error_only_if_it_was_asked_for(faulty, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(browse_server, "USUAL_PORT", port)
        with browse_server.listen(None) as other:
            assert other.getsockname()[1] != port
        assert "another --port" in run("ttsstream", "browse", faulty, "--port", port, "--out", tmp_path, code=2).output


def test_the_command_serves_on_loopback_without_torch_and_ends_on_ctrl_c(faulty, tmp_path):
    for module in "torch", "matplotlib":
        (tmp_path / f"{module}.py").write_text("raise SystemExit('it was imported')")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"}
    command, pipes = (
        [BIN / "ttsstream", "browse", faulty, "--port", "0"],
        dict.fromkeys(("stdout", "stderr"), subprocess.PIPE),
    )
    with subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes) as process:
        try:
            port, token = re.search(r"http://127.0.0.1:(\d+)/#token=(\S{32})", process.stdout.readline()).groups()
            assert "another machine" in process.stdout.readline()
            assert f"ssh -N -L {port}:127.0.0.1:{port} " in process.stdout.readline()
            assert [each.laddr.ip for each in psutil.Process(process.pid).net_connections()] == ["127.0.0.1"]
            connection = HTTPConnection("127.0.0.1", int(port))  # which stays open, as a browser's does
            connection.request("POST", "/api/clip", '{"row": 0}', {"Authorization": f"Bearer {token}"})
            assert connection.getresponse().status == 200
        finally:
            process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)

    assert process.returncode == 0
    assert len(errors.splitlines()) == 1
    assert token not in errors
    assert (tmp_path / "talk-marks").is_dir()
