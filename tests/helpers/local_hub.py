"""A Hugging Face Hub of our own on localhost."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from huggingface_hub import constants, file_download


class Hub(ThreadingHTTPServer):
    """`files` maps (repository, revision) to contents by name. `requests` has the paths."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}
        self.requests = []

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.answer()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def answer(self):
        found = re.match(r"(?:/api/models)?/(.+?)/(resolve|tree)/([^/?]+)/?([^?]*)", self.path)
        self.server.requests.append(self.path)
        if not found:
            return 404, {}, b""
        repository, verb, revision, name = map(unquote, found.groups())
        if repository == "me/gated":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if all(repository != known for known, _ in self.server.files):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        files = self.server.files.get((repository, revision))
        if files is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if verb == "tree":
            listing = [{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]
            return 200, {}, json.dumps(listing).encode()
        commit = {"X-Repo-Commit": hashlib.sha1(revision.encode()).hexdigest()}
        if name not in files:
            return 404, commit | {"X-Error-Code": "EntryNotFound"}, b""
        return 200, commit | {"ETag": hashlib.sha1(files[name]).hexdigest()}, files[name]

    def log_message(self, *arguments):
        pass


def serving(tmp_path, monkeypatch):
    """The body of a fixture: a hub, and a client that talks only to it."""
    server = Hub()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    # Older clients copy it when they are imported.
    monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.stop()
