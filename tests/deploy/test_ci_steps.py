"""The steps for CI, checked by actionlint, and run with the real gh and curl against a stand-in."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
import yaml

from kube_discovery_proxy.sandbox import binaries
from tests.support.clients import PROXY, ROOT, run
from tests.support.namespace import own_network
from tests.support.repositories import Repository, item
from tests.support.vendor import widget_crd

MARK = "<!-- kube-discovery-proxy -->"


def program(name):
    packages = "shellcheck==0.11.0", "actionlint==1.7.12", "jq", "gh", "curl"
    return binaries.program(name, *packages)


@contextmanager
def forge():
    """It has the comments of one pull request. A stranger has written the first, with our mark."""
    comments = [{"id": 1, "body": MARK, "user": {"login": "stranger"}, "author": {"id": 2}}]

    class Handler(BaseHTTPRequestHandler):
        def answer(self, value):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def sent(self):
            text = self.rfile.read(int(self.headers["Content-Length"])).decode()
            return json.loads(text)["body"] if text.startswith("{") else parse_qs(text)["body"][0]

        def do_GET(self):
            self.answer({"id": 7} if self.path.endswith("/user") else comments)

        def do_POST(self):
            ours = {"user": {"login": "github-actions[bot]"}, "author": {"id": 7}}
            comments.append({"id": len(comments) + 1, "body": self.sent(), **ours})
            self.answer({})

        def do_PUT(self):
            comments[int(self.path.rpartition("/")[2]) - 1]["body"] = self.sent()
            self.answer({})

        do_PATCH = do_PUT  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", comments
        finally:
            server.shutdown()


def on_github(url, folder):
    steps = yaml.safe_load((ROOT / "deploy/ci/github.yaml").read_text())["jobs"]["judge"]["steps"]
    judge, comment = (step["run"] for step in steps[2:])
    env = {"BASE": "main", "NUMBER": "1", "GITHUB_REPOSITORY": "a/b", "RUNNER_TEMP": str(folder)}
    # gh speaks plain HTTP only to this name, which the stand-in answers for as a proxy.
    env |= {"GH_HOST": "github.localhost", "GH_TOKEN": "a", "HTTP_PROXY": url, "http_proxy": url}
    env |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "0", "no_proxy": "", "NO_PROXY": ""}
    env["GITHUB_STEP_SUMMARY"] = str(folder / "summary")
    return f"set +e\n(set -e\n{judge})\ncode=$?\nset -e\n{comment}\nexit $code", env


def on_gitlab(url, folder):
    (script,) = yaml.safe_load((ROOT / "deploy/ci/gitlab.yaml").read_text())["can-i-merge"][
        "script"
    ]
    env = {"CI_API_V4_URL": url, "COMMENT_TOKEN": "a", "CI_MERGE_REQUEST_DIFF_BASE_SHA": "main"}
    return script, env | {"CI_MERGE_REQUEST_PROJECT_ID": "1", "CI_MERGE_REQUEST_IID": "1"}


def test_actionlint_finds_nothing():
    workflow = ROOT / "deploy/ci/github.yaml"
    linted = run(program("actionlint"), "-shellcheck", program("shellcheck"), workflow)
    assert linted.stdout == ""


@pytest.mark.parametrize("service", [on_github, on_gitlab])
def test_the_steps_post_one_comment_and_then_update_it(service, tmp_path):
    repository = Repository(tmp_path / "work")
    repository.commit(
        {"crd.yaml": widget_crd("1.0.0"), "a.yaml": item("shop.test/v1beta1/Widget", "a")}
    )
    path = os.pathsep.join([str(PROXY.parent), str(program("gh").parent), os.environ["PATH"]])
    with own_network(), forge() as (url, comments):
        script, env = service(url, tmp_path)
        for number, code, start in (
            ("2.0.0", 3, "## Do not merge"),
            ("1.1.0", 0, "Nothing blocks"),
        ):
            repository.write({"crd.yaml": widget_crd(number)})
            run("bash", "-ec", script, env=env | {"PATH": path}, cwd=repository.folder, code=code)
            strangers, ours = comments
            assert (strangers["body"], ours["body"].startswith(start)) == (MARK, True)
