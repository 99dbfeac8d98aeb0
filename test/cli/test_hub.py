"""Downloads from a stand-in for Hugging Face, which redirects large files to another server."""

import contextlib
import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import Job
from new_jobs import mobilenet_tensors, safetensors

COMMIT = "c0ffee" + "1" * 34
NEW = ("learner", "new", "mobilenet_v3", "--pretrained=owner/model", "--overwrite")
CARD = b"---\ntags:\n- timm\nlicense: cc-by-nc-4.0\n---\nlicense: not this one\n"


@contextlib.contextmanager
def serving(answer):
    """`answer` gives the status, the headers and the content for a path. The server keeps its requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["Authorization"]))
            status, headers, content = answer(self.path)
            self.send_response(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class Hub:
    def __init__(self, job, weights):
        self.job, self.weights, self.sent = job, weights, weights
        self.status, self.commit, self.hash = 302, COMMIT, hashlib.sha256(weights).hexdigest()
        self.cache = job.folder / "home/hub/models--owner--model"

    def answer(self, path):
        headers = {"X-Repo-Commit": self.commit}
        if path.endswith("README.md"):
            return (
                200,
                headers | {"ETag": f'W/"{hashlib.sha1(b"blob %d%c" % (len(CARD), 0) + CARD).hexdigest()}"'},
                CARD,
            )
        if not path.endswith("/owner/model/resolve/main/model.safetensors"):
            return 404, headers, b"Entry not found"
        return (
            self.status,
            headers | {"X-Linked-Etag": f'"{self.hash}"', "Location": f"{self.store.url}/blob"},
            b"",
        )

    def stored(self, _):
        return 200, {"Content-Length": len(self.weights), "ETag": f'"{"f" * 64}"'}, self.sent

    def environment(self, **more):
        others = {
            name: value
            for name, value in os.environ.items()
            if "HF_" not in name and "proxy" not in name.lower()
        }
        return others | {"HF_HOME": str(self.job.folder / "home"), "HF_ENDPOINT": self.front.url + "/"} | more

    def files(self):
        return {str(path.relative_to(self.cache)) for path in self.cache.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def weights(tmp_path_factory, caffe):
    return safetensors(mobilenet_tensors(Job(tmp_path_factory.mktemp("weights"), caffe)))


@pytest.fixture
def hub(job, weights):
    hub = Hub(job, weights)
    with serving(hub.answer) as hub.front, serving(hub.stored) as hub.store:
        yield hub


def test_a_download_goes_into_the_hubs_cache_and_is_not_repeated(job, hub):
    log = job.run(*NEW, env=hub.environment()).stderr
    assert "Downloading model.safetensors (21.0 MiB)" in log
    assert "Their licence is cc-by-nc-4.0" in log
    assert (hub.cache / "refs/main").read_text() == COMMIT
    link = hub.cache / f"snapshots/{COMMIT}/model.safetensors"
    assert str(link.readlink()) == f"../../blobs/{hub.hash}"
    assert link.read_bytes() == hub.weights
    assert "Downloading" not in job.run(*NEW, env=hub.environment()).stderr


@pytest.mark.parametrize("is_in_file", [False, True])
def test_the_token_goes_only_to_the_hub(job, hub, is_in_file):
    (job.folder / "home").mkdir()
    (job.folder / "home/token").write_text("hf_stored\n")
    log = job.run(*NEW, env=hub.environment(HF_TOKEN="" if is_in_file else "hf_given")).stderr
    assert {token for _, token in hub.front.requests} == {
        "Bearer hf_stored" if is_in_file else "Bearer hf_given"
    }
    assert hub.store.requests == [("/blob", None)]
    assert not any(token in log for token in ("hf_stored", "hf_given"))


def test_a_proxy_is_used(job, hub):
    job.run(
        *NEW,
        env=hub.environment(HF_ENDPOINT="http://hub.invalid", http_proxy=hub.front.url, no_proxy="127.0.0.1"),
    )
    assert hub.front.requests[0][0] == "http://hub.invalid/owner/model/resolve/main/model.safetensors"


def test_offline_the_cache_is_used_or_else_the_message_says_what_to_do(job, hub):
    assert "--pretrained none" in job.error(*NEW, env=hub.environment(HF_HUB_OFFLINE="1"))
    assert hub.front.requests == []
    job.run(*NEW, env=hub.environment())
    hub.front.requests.clear()
    assert "cc-by-nc-4.0" in job.run(*NEW, env=hub.environment(HF_HUB_OFFLINE="true")).stderr
    assert hub.front.requests == []
    hub.status = 503
    assert "the copy in the cache is used" in job.run(*NEW, env=hub.environment()).stderr


@pytest.mark.parametrize(
    ("message", "change"),
    [("was cut", lambda sent: sent[:100000]), ("checksum", lambda sent: sent[:-1] + b"!")],
)
def test_a_bad_download_leaves_nothing_and_the_next_one_works(job, hub, message, change):
    hub.sent = change(hub.weights)
    assert message in job.error(*NEW, env=hub.environment())
    assert hub.files() == set()
    assert not (job.folder / "job").exists()
    hub.sent = hub.weights
    job.run(*NEW, env=hub.environment())


@pytest.mark.parametrize(
    ("status", "message"), [(401, "HF_TOKEN"), (404, "no model.safetensors"), (500, "500")]
)
def test_a_refusal_is_explained(job, hub, status, message):
    hub.status = status
    assert message in job.error(*NEW, env=hub.environment())


def test_a_server_cannot_choose_where_a_file_goes(job, hub):
    hub.commit, hub.hash = "../../../escaped", "../../../escaped_too"
    job.run(*NEW, env=hub.environment())
    assert not list(job.folder.rglob("escaped*"))
