"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" * 6 + "1234"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repos = {}
        self.gated = set()
        self.downloads = []
        self.cut = set()  # files of which only half arrives
        self.lost = set()  # files that fail at once, which the client does not wait to try again
        self.refusal = None  # a status and its message, for every request
        self.refusal_headers = {}
        self.revisions = {}  # other than main: a commit and a folder, by name
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": length or len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        path = self.path.partition("?")[0]
        listing = re.fullmatch(r"/api/models/(.+)/revision/([^/]+)()", path)
        found = listing or re.fullmatch(r"/(.+)/resolve/([^/]+)/(.+)", path)
        repo, revision, name = found.groups() if found else ("", "", "")
        if self.server.refusal:
            status, message = self.server.refusal
            return self.send(status, X_Error_Message=message, **self.server.refusal_headers)
        if repo not in self.server.repos:
            return self.send(404, X_Error_Code="RepoNotFound")
        known = {"main": (COMMIT, self.server.repos[repo])} | self.server.revisions
        known |= {commit: (commit, folder) for commit, folder in known.values()}
        if revision not in known:
            return self.send(404, X_Error_Code="RevisionNotFound")
        commit, folder = known[revision]
        if listing:
            files = [f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file()]
            info = {"id": repo, "sha": commit, "siblings": [{"rfilename": f} for f in files]}
            return self.send(200, json.dumps(info).encode())
        if repo in self.server.gated:
            return self.send(403, X_Error_Code="GatedRepo")
        if name in self.server.lost:
            return self.send(507)
        if not (folder / name).exists():
            return self.send(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        body = (folder / name).read_bytes()
        headers = {"X_Repo_Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}
        if self.command == "GET":
            self.server.downloads.append((repo, name))
        sent = body[: len(body) // 2] if name in self.server.cut else body
        return self.send(200, sent, len(body), **headers)

    do_HEAD = do_GET
