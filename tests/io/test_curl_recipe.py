"""The documented recipe from curl to a ranking, against a loopback server."""

import io
import re
import shlex
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, run_in_process
from table_files import use_command_line_mode  # noqa: F401

DELAYS = {"/fast": 0, "/slow": 0.15, "/broken": 0}


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(DELAYS[self.path])
            self.send_response(503 if self.path in self.server.failing_paths else 200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.failing_paths = {"/broken"}
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        yield http_server
        http_server.shutdown()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_recipe_ranks_and_follows_an_outage(server, capsys, monkeypatch):
    script, fit_commands, update_commands = re.findall(
        r"```bash\n(.*?)```", (ROOT / "docs" / "your-data.md").read_text(encoding="utf-8"), re.DOTALL
    )
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("urls.txt").write_text("".join(f"http://127.0.0.1:{server.server_port}{path}\n" for path in DELAYS))

    # The script's `date` is set back, so that its rounds are five minutes apart without waiting.
    offsets = iter(range(-2700, 1, 300))

    def probe_and_rank(commands):
        for _ in range(5):
            shifted_date = f'date() {{ echo $(($(command date "$@") + {next(offsets)})); }}\n'
            subprocess.run(["sh", "-c", shifted_date + script], check=True)
        for command in commands.splitlines():
            capsys.readouterr()
            run_in_process(*shlex.split(command)[1:])
        ranking = pd.read_csv(io.StringIO(capsys.readouterr().out))
        assert set(ranking.user) == {"home"}
        return [url.rpartition("/")[2] for url in ranking.service]

    assert probe_and_rank(fit_commands) == ["fast", "slow", "broken"]
    server.failing_paths.add("/fast")
    assert probe_and_rank(update_commands)[0] == "slow"
