"""Request bodies with a Content-Encoding."""

import gzip
import json
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from protocol_clients import PATHS, answer_in, body_for

LIMIT = 16 << 20


def zstd(data, *options):
    """From a pipe, so the frame does not say how much it holds."""
    return subprocess.run(["zstd", "-q", "-1", *options], input=data, capture_output=True, check=True).stdout


CODERS = {"gzip": lambda data: gzip.compress(data, 1), "deflate": zlib.compress, "zstd": zstd}
BODY = json.dumps({"content": "Hello, été"}).encode()


def tokenize(server, coding, data):
    return server.request("/tokenize", data, headers={"Content-Encoding": coding})


@pytest.fixture(scope="module")
def plain(demo):
    return demo.request("/tokenize", BODY)


@pytest.mark.parametrize("coding", CODERS)
@pytest.mark.parametrize("path", PATHS)
def test_every_protocol_takes_a_compressed_body(demo, path, coding):
    body = body_for(path, "What is the weather in Lisbon?", temperature=0, stream=coding == "zstd")
    data = CODERS[coding](json.dumps(body).encode())
    reply = demo.send(path, data, headers={"Content-Encoding": coding}).getresponse()
    assert "Lisbon" in answer_in(reply.read())


def test_the_spellings_and_framings_that_the_standards_allow(demo, plain):
    halves = BODY[:9], BODY[9:]
    for coding, data in [
        ("identity", BODY),
        ("GZip", gzip.compress(BODY)),
        ("x-gzip", gzip.compress(BODY)),
        ("gzip", b"".join(map(gzip.compress, halves))),
        ("zstd", b"".join(map(zstd, halves))),
        ("zstd", zstd(BODY, f"--stream-size={len(BODY)}")),
    ]:
        assert tokenize(demo, coding, data) == plain


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_the_limit_holds_for_the_decoded_body(demo, plain, coding):
    for size in (1 << 20, (1 << 20) + 1, LIMIT):
        assert tokenize(demo, coding, CODERS[coding](BODY.ljust(size))) == plain
    connection = demo.send(
        "/v1/messages", CODERS[coding](BODY.ljust(LIMIT + 1)), headers={"Content-Encoding": coding}
    )
    reply = connection.getresponse()
    error = json.loads(reply.read())["error"]
    assert (reply.status, error["type"]) == (413, "request_too_large")
    assert "once decoded" in error["message"]
    connection.request("GET", "/health")
    assert connection.getresponse().status == 200


def test_small_bodies_that_stand_for_gigabytes_take_little_memory(lagoon):
    bombs = [(coding, CODERS[coding](bytes(LIMIT)) * 64) for coding in ("gzip", "zstd")]
    with lagoon.serve(None, "--demo", "--no-cache-disk") as server, ThreadPoolExecutor(16) as clients:
        before = server.resident_mib("VmHWM")
        statuses = clients.map(lambda bomb: tokenize(server, *bomb)[0], [bombs[0]] + [bombs[1]] * 31)
        assert set(statuses) == {413}
        assert lagoon.sanitized or server.resident_mib("VmHWM") - before < 160


@pytest.mark.parametrize("coding", CODERS)
def test_a_damaged_body_is_named(demo, coding):
    whole = CODERS[coding](BODY)
    wrong_checksum = whole[:-1] + bytes([whole[-1] ^ 1])
    for data in (BODY, whole[:1], whole[:-1], whole + b"more than a header", wrong_checksum):
        status, reply = tokenize(demo, coding, data)
        assert (status, "Content-Encoding" in reply["error"]["message"]) == (400, True), data


@pytest.mark.parametrize("coding", ["br", "gzip, zstd"])
def test_another_encoding_is_refused_by_name(demo, coding):
    reply = demo.send("/tokenize", BODY, headers={"Content-Encoding": coding}).getresponse()
    assert (reply.status, reply.getheader("Accept-Encoding")) == (415, "gzip, deflate, zstd")
    assert f"'{coding}'" in json.loads(reply.read())["error"]["message"]
