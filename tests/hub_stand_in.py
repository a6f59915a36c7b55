"""As much of the Hugging Face Hub as the real client needs, on loopback."""

import base64
import hashlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.history = {}  # By repository: {commit: {file name: bytes}}, oldest first.
        self.private = {}
        self.headers = {}  # By commit: its summary, description and target.
        self.branches = {"main"}  # All share one history.
        self.commit_numbers = itertools.count()
        self.fault = None  # "refuse" or "drop"
        self.conflicts = 0  # So many commits are answered with 409.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def commit(self, repo, files, deleted=()):
        if repo not in self.history:
            self.private[repo] = False
        commits = self.history.setdefault(repo, {})
        sha = hashlib.sha1(str(next(self.commit_numbers)).encode()).hexdigest()
        merged = {**next(reversed(commits.values()), {}), **files}
        commits[sha] = {name: content for name, content in merged.items() if name not in deleted}
        return sha

    def upload(self, repo, folder):
        files = [file for file in Path(folder).rglob("*") if file.is_file()]
        return self.commit(repo, {file.relative_to(folder).as_posix(): file.read_bytes() for file in files})

    def files(self, repo):
        return next(reversed(self.history[repo].values()))


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "Content_Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        if "/commit/" in path and hub.fault == "drop":
            self.rfile.read(100)
            return self.connection.close()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if path == "/api/validate-yaml":
            return self.answer({})
        if hub.fault == "refuse":
            return self.answer({"error": "You have no write access."}, 403)
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request.get('organization') or 'me'}/{request['name']}"
            if repo not in hub.history:
                hub.commit(repo, {})
                hub.private[repo] = request.get("private") or request.get("visibility") == "private"
            return self.answer({"url": f"{hub.url}/{repo}"})
        if "/branch/" in path:
            hub.branches.add(path.rsplit("/", 1)[1])
            return self.answer({})
        if "/preupload/" in path:
            files = json.loads(body)["files"]
            return self.answer(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        repo = "/".join(path.split("/")[3:5])
        lines = [(line["key"], line["value"]) for line in map(json.loads, body.splitlines())]
        if hub.conflicts:
            hub.conflicts -= 1
            return self.answer({"error": "Another commit operation is in progress."}, 409)
        if dict(lines)["header"].get("parentCommit") not in (None, next(reversed(hub.history[repo]))):
            return self.answer({"error": "A commit has happened since."}, 412)
        files = {value["path"]: base64.b64decode(value["content"]) for key, value in lines if key == "file"}
        sha = hub.commit(repo, files, deleted=[value["path"] for key, value in lines if key == "deletedFile"])
        hub.headers[sha] = {**dict(lines)["header"], "target": self.path.rsplit("/", 1)[1]}
        url = f"{hub.url}/{repo}"
        return self.answer(
            {"commitUrl": f"{url}/commit/{sha}", "commitOid": sha, "pullRequestUrl": f"{url}/discussions/1"}
        )

    def do_GET(self):
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|tree|revision)/([^/]+)/?(.*))?"
        found = re.fullmatch(pattern, unquote(urlsplit(self.path).path))
        if not found or found[1] not in self.server.history:
            return self.answer({}, 404, X_Error_Code="RepoNotFound")
        repo, action, revision, name = found.groups()
        commits = self.server.history[repo]
        sha = next(reversed(commits)) if revision in (None, *self.server.branches) else revision
        if sha not in commits:
            return self.answer({}, 404, X_Error_Code="RevisionNotFound")
        files = commits[sha]
        tags = {file: hashlib.sha1(content).hexdigest() for file, content in files.items()}
        if action == "tree" and not name:
            return self.answer([{"type": "file", "path": f, "size": len(files[f]), "oid": tags[f]} for f in files])
        if action in (None, "revision"):
            siblings, private = [{"rfilename": file} for file in files], self.server.private.get(repo, False)
            return self.answer({"id": repo, "sha": sha, "private": private, "siblings": siblings})
        if name not in files:
            return self.answer({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
        return self.answer(files[name], ETag=f'"{tags[name]}"', X_Repo_Commit=sha)

    do_HEAD = do_GET
