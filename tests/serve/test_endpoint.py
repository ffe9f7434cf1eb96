import contextlib
import io
import json
import socket
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import crowd, write

httpx = pytest.importorskip("httpx")
pytest.importorskip("fastapi")
pytestmark = pytest.mark.slow

from chs_jax.serve.guards import OwnNames  # noqa: E402
from chs_jax.serve.service import MAX_REQUESTS  # noqa: E402
from chs_jax.serve.uploads import MAX_BYTES  # noqa: E402

REGIONS = {"<b>é": [[0, 0], [99, 0], [0, 99]], "all": {"corners": [[0, 0], [256, 0], [256, 192]], "square_metres": 8}}


def png(people=40):
    crowd(people)[0].save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def claiming_size(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + png()[24:29]
    return png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png()[33:]


@pytest.fixture
def client(address):
    with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
        yield client


@contextlib.contextmanager
def unfinished_upload(client, length):
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=60) as connection:
        connection.sendall(f"POST /count HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode())
        yield connection


def wait_for_requests(client, number):
    deadline = time.monotonic() + 60
    while client.get("health").json()["requests"] != number:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_way_of_asking_gets_the_commands_answer(client, chs, untrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.png", png())
    flags = [f"--model={untrained}", "--precision=float32", f"--regions={write(tmp_path / 'r.json', REGIONS)}"]
    (line,) = chs("predict", "a.png", "--json", "--points", *flags).lines
    regions, picture = json.dumps(REGIONS), {"image": ("a.png", png())}
    assert client.post("count?points=true", files=picture, data={"regions": regions}).json() == line
    assert client.post("count?points=true", files=picture | {"regions": ("r.json", regions)}).json() == line
    assert client.post("count", params={"regions": regions, "points": 1}, content=png()).json() == line | {"path": None}
    assert line["per_square_metre"] == {"all": line["regions"]["all"] / 8}


def test_sixteen_clients_each_get_their_own_count(client, counter):
    pictures = [png(people) for people in range(10, 58)]
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(lambda picture: client.post("count", content=picture).json()["count"], pictures))
    assert answers == [counter.predict(picture).count for picture in pictures]


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({}, 400, "no picture"),
        ({"content": b"/etc/passwd"}, 400, "not an image"),
        ({"content": png()[:900]}, 400, "damaged"),
        ({"files": {"image": (None, "http://localhost/a.png")}}, 400, "is not a file"),
        ({"files": {"a": png(), "b": png()}}, 400, "exactly one"),
        ({"content": png(), "params": {"model": "runs/demo"}}, 400, "must be one of bundled, accurate, custom"),
        ({"content": png(), "params": {"regions": "regions.json"}}, 400, "cannot be read as JSON"),
        ({"content": png(), "params": {"regions": r'{"\ud800": [[0, 0], [9, 0], [9, 9]]}'}}, 400, "surrogates"),
        ({"content": png(), "params": {"regions": '{"a": [[900, 0], [999, 0], [999, 9]]}'}}, 400, "covers no part"),
        ({"files": {"image": png(), "regions": ("empty.json", b"")}}, 400, "cannot be read as JSON"),
        ({"files": {"image": png(), "regions": b" " * 2_000_000}}, 413, "1 MB"),
        ({"content": claiming_size(14_000, 12_600)}, 413, "175 megapixels"),
        ({"content": claiming_size(60_000, 60_000)}, 413, "175 megapixels"),
    ],
)
def test_refusals_name_their_cause(client, request_, status, words):
    response = client.post("count", **request_)
    assert response.status_code == status
    assert words in response.json()["detail"]


def test_an_upload_over_the_limit_is_refused_before_it_is_sent_or_as_it_passes_it(client):
    with unfinished_upload(client, MAX_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert client.post("count", content=(bytes(10**6) for _ in range(101))).status_code == 413


def test_a_full_queue_answers_503_and_recovers(client):
    with contextlib.ExitStack() as uploads:
        for _ in range(MAX_REQUESTS):
            uploads.enter_context(unfinished_upload(client, 10))
        wait_for_requests(client, MAX_REQUESTS)
        response = client.post("count", content=png())
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    wait_for_requests(client, 0)
    assert client.post("count", content=png()).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "counter.example", "Origin": "https://counter.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 403),
    ],
)
def test_other_sites_and_names_are_refused(client, headers, status):
    assert client.post("count", content=png(), headers=headers).status_code == status


def test_an_open_server_takes_any_address_and_the_machines_name_but_no_other():
    names = OwnNames.of("0.0.0.0", [])
    hosts = ["192.0.2.1:8000", socket.gethostname(), "other.example", "", "["]
    assert list(map(names.include, hosts)) == [True, True, False, False, False]


def test_it_describes_itself_and_hides_the_models_path(client, address, untrained):
    assert address.startswith("http://127.0.0.1:")
    operation = client.get("openapi.json").json()["paths"]["/count"]["post"]
    assert {"200", "413", "503"} <= operation["responses"].keys()
    assert "multipart/form-data" in operation["requestBody"]["content"]
    models = client.get("models")
    assert "research" in models.json()["models"]["bundled"]["terms"]
    assert untrained.name not in models.text


def test_a_port_that_is_taken_is_named(chs, client):
    assert "Choose another --port" in chs("serve", f"--port={client.base_url.port}").err
