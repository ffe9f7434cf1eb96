"""A stand-in for the bucket gs://bkt, in memory and on loopback, that the real storage clients talk to.

It speaks the part of Google Cloud Storage's JSON API that gcsfs, TensorStore and ArrayRecord use. Names are flat.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c


class Bucket(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.objects, self.details, self.partial_uploads = {}, {}, []
        self.lock, self._generations = threading.RLock(), itertools.count(1)
        # Called with "read", "write" or "list" and a name. It may wait, and may return a status to fail with.
        self.before = lambda action, name: None

    def put(self, name, content):
        with self.lock:
            self.objects[name] = bytes(content)
            self.details[name] = {
                "kind": "storage#object",
                "bucket": "bkt",
                "name": name,
                "size": str(len(content)),
                "generation": str(next(self._generations)),
                "metageneration": "1",
                "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
                "crc32c": base64.b64encode(google_crc32c.Checksum(bytes(content)).digest()).decode(),
                **dict.fromkeys(["updated", "timeCreated"], "2025-01-01T00:00:00.000Z"),
            }
            return self.details[name]

    def put_folder(self, name, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{name}/{path.relative_to(folder)}", path.read_bytes())

    def names(self, pattern=""):
        return sorted(name for name in list(self.objects) if re.search(pattern, name))

    def fail(self, action, pattern, status=403, times=None):
        failures = itertools.repeat(status) if times is None else iter([status] * times)
        self.before = lambda asked, name: re.fullmatch(action, asked) and re.search(pattern, name) and next(failures, 0)

    def mend(self):
        self.before = lambda action, name: None

    def handle_error(self, request, client_address):
        """Tests kill clients in the middle of requests."""


class _RefusedError(Exception):
    pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def respond(self):
        url = urlsplit(self.path)
        try:
            status, content, *headers = self.route(url.path, dict(parse_qsl(url.query)), self.body())
        except _RefusedError as refusal:
            (status,), headers = refusal.args, []
            content = {"error": {"code": status, "message": f"The stand-in answers {status}"}}
        if isinstance(content, dict):
            content, headers = json.dumps(content).encode(), [("Content-Type", "application/json")]
        self.send_response(status)
        for header in [*headers, ("Content-Length", len(content))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            length = int(self.headers["Content-Length"] or 0)
            if len(content := self.rfile.read(length)) < length:
                raise ConnectionError
            return content
        chunks = []
        while length := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(length + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def route(self, path, query, body):
        if path.startswith("/batch"):
            return self.delete_many(body)
        if path.startswith("/upload/storage/v1/b/bkt/"):
            return self.upload(path, query, body)
        found = re.fullmatch(r"(?:/download)?/storage/v1/b/bkt(/o/?)?(.*)", path)
        if not found:
            raise _RefusedError(404)
        if not found[1]:
            return 200, {"kind": "storage#bucket", "name": "bkt"}
        if not found[2]:
            return self.listing(query)
        if move := re.fullmatch(r"(.*)/(rewriteTo/b/bkt|moveTo)/o/(.*)", found[2]):
            source, target = unquote(move[1]), unquote(move[3])
            self.allow("write", target)
            details = self.server.put(target, self.find(source, {})[0])
            if move[2] != "moveTo":
                return 200, {"done": True, "resource": details}
            del self.server.objects[source]
            return 200, details
        return (self.delete if self.command == "DELETE" else self.read)(unquote(found[2]), query)

    def allow(self, action, name):
        if status := self.server.before(action, name):
            raise _RefusedError(status)

    def check_generation(self, name, query):
        generation = self.server.details[name]["generation"] if name in self.server.objects else "0"
        if query.get("ifGenerationMatch", generation) != generation:
            raise _RefusedError(412)

    def find(self, name, query):
        with self.server.lock:
            if name not in self.server.objects:
                raise _RefusedError(404)
            self.check_generation(name, query)
            return self.server.objects[name], self.server.details[name]

    def read(self, name, query):
        self.allow("read", name)
        content, details = self.find(name, query)
        if query.get("ifGenerationNotMatch") == details["generation"]:
            return 304, b""
        if query.get("alt") != "media":
            return 200, details
        headers = [(f"x-goog-{key}", details[key]) for key in ("generation", "metageneration")]
        headers.append(("x-goog-stored-content-length", len(content)))
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not (wanted and content):
            return 200, content, *headers
        first, last = wanted.groups()
        span = range(len(content))[
            slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
        ]
        if not span:
            raise _RefusedError(416)
        headers.append(("Content-Range", f"bytes {span[0]}-{span[-1]}/{len(content)}"))
        return 206, content[span.start : span.stop], *headers

    def listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        self.allow("list", prefix)
        for name in self.server.names(f"^{re.escape(prefix)}"):
            if query.get("startOffset", "") <= name < query.get("endOffset", chr(0x10FFFF)):
                child, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and query.get("delimiter"):
                    folders.add(f"{prefix}{child}/")
                else:
                    items.append(self.server.details[name])
        found = {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}
        return 200, {key: value for key, value in found.items() if value}

    def upload(self, path, query, body):
        uploads = self.server.partial_uploads
        if "upload_id" in query:
            if self.command == "DELETE":
                return 204, b""
            name, content, first_query = uploads[int(query["upload_id"])]
            content += body
            if (self.headers["Content-Range"] or "").endswith("/*"):
                return 308, b"", ("Range", f"bytes=0-{len(content) - 1}")
            uploads[int(query["upload_id"])] = None
            return self.write(name, content, first_query)
        if query["uploadType"] == "resumable":
            with self.server.lock:
                uploads.append((query.get("name") or json.loads(body)["name"], bytearray(), query))
                address = f"http://{self.headers['Host']}{path}?uploadType=resumable&upload_id={len(uploads) - 1}"
            return 200, b"", ("Location", address)
        if query["uploadType"] == "media":
            return self.write(query["name"], body, query)
        parts = body.split(b"--" + re.search(r'boundary="?([^";]+)', self.headers["Content-Type"])[1].encode())
        newline = b"\r\n" if parts[1].startswith(b"\r\n") else b"\n"
        description, content = (part.split(2 * newline, 1)[1].removesuffix(newline) for part in parts[1:3])
        return self.write(query.get("name") or json.loads(description)["name"], content, query)

    def write(self, name, content, query):
        self.allow("write", name)
        with self.server.lock:
            self.check_generation(name, query)
            return 200, self.server.put(name, content)

    def delete(self, name, query):
        self.allow("write", name)
        with self.server.lock:
            self.find(name, query)
            del self.server.objects[name]
        return 204, b""

    def delete_many(self, body):
        answers = []
        for number, name in enumerate(re.findall(r"DELETE /storage/v1/b/bkt/o/([^ ?]+)", body.decode()), start=1):
            answer = '404 Not Found\r\n\r\n{"error": {"code": 404, "message": "No such object"}}'
            with contextlib.suppress(_RefusedError):
                self.delete(unquote(name), {})
                answer = "204 No Content\r\n\r\n"
            headers = f"Content-Type: application/http\r\nContent-ID: <response-0+{number}>"
            answers.append(f"--part\r\n{headers}\r\n\r\nHTTP/1.1 {answer}\r\n")
        return 200, f"{''.join(answers)}--part--".encode(), ("Content-Type", "multipart/mixed; boundary=part")
