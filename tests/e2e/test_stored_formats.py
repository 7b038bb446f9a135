"""Prompts and slots that the first release stored with layers on a GPU still open, as do its records."""

import ctypes
import struct
import tarfile
from pathlib import Path

import pytest

from harness import logprobs

STORED = Path(__file__).parent.parent / "fixtures/stored-v1-gpu.tar.xz"
PROMPT = [70 + 7 * i % 300 for i in range(65)]
OPTIONS = ("-c", 512, "-ctk", "q8_0", "-ctv", "q4_0")


class Hash(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def digest_after(before, data):
    """As in base/digest.c."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh3.restype, xxh3.argtypes = Hash, [ctypes.c_char_p, ctypes.c_size_t]
    own = xxh3(data, len(data))
    joined = xxh3(before + struct.pack("<QQ", own.high, own.low), 32)
    return struct.pack("<QQ", joined.high, joined.low)


def unpack(model, folder):
    """The cache's folder is named for the model's identity, which a slot holds, and for its file's times."""
    with tarfile.open(STORED) as archive:
        files = {entry.name: archive.extractfile(entry).read() for entry in archive}
    file = model.stat()
    facts = struct.pack(
        "<5q", file.st_size, *divmod(file.st_mtime_ns, 10**9), *divmod(file.st_ctime_ns, 10**9)
    )
    name = "{:016x}{:016x}".format(
        *struct.unpack("<QQ", digest_after(digest_after(bytes(16), facts), files["slot"][16:32]))
    )
    (folder / name).mkdir()
    (folder / name / "about").write_text(f"{model.resolve()}, KV Q8_0/Q4_0, YaRN factor 32\n")
    for entry, contents in files.items():
        (folder / ("" if entry == "slot" else name) / entry).write_bytes(contents)
    return folder / name


@pytest.mark.parametrize("device", ["none", "CPU", "CUDA0"])
def test_pages_in_ggml_s_layout_are_rearranged(request, lagoon, tiny_model, tmp_path, device):
    if device == "CPU" and not lagoon.ggml:
        pytest.skip("this build has no ggml")
    program = request.getfixturevalue("card") if device == "CUDA0" else lagoon
    earlier = unpack(tiny_model, tmp_path)
    options = (*OPTIONS, "-dev", device, "--cache-dir", tmp_path, "--slot-save-path", tmp_path)
    for _ in range(2):
        with program.serve(tiny_model, *options) as server:
            cached, restored = logprobs(server, [*PROMPT[:64], 80])
            expected = pytest.approx(logprobs(server, [*PROMPT[:64], 80], cache_prompt=False)[1], abs=0.1)
            assert (cached, restored, earlier.exists()) == (64, expected, False)
    with program.serve(tiny_model, *options, "--no-cache-disk") as server:
        server.ok("/slots/0?action=restore", {"filename": "slot"})
        cached, restored = logprobs(server, [*PROMPT, 81])
        expected = pytest.approx(logprobs(server, [*PROMPT, 81], cache_prompt=False)[1], abs=0.1)
        assert (cached, restored) == (65, expected)


@pytest.mark.parametrize(
    ("name", "status", "words"), [("bench", 1, "pp16 at 0"), ("eval", 0, "passed: 0.0%")]
)
def test_the_first_release_s_records_can_be_compared(lagoon, tmp_path, name, status, words):
    record = tmp_path / "record.json"
    with tarfile.open(STORED.with_name("records-v1.tar.xz")) as archive:
        record.write_bytes(archive.extractfile(f"{name}.json").read())
    done = lagoon.run("compare", record, record)
    assert (done.returncode, words in done.stdout) == (status, True), done.stderr
