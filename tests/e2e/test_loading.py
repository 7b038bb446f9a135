"""Files from every converter load alike, and bad ones are refused in one line."""

import os
import random
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType as TensorType
from gguf import GGUFValueType as ValueType

from model_file import ModelFile, Tensor
from random_model import SHAPES, random_model

TOKENS = list(range(100, 170))
BASE = random_model(replace(SHAPES["small-xs"], beta_fast=48), "q4_k_m")
SLIDING = [False, True, True, True, False]


def altered(keys=None, tensors=None, base=BASE):
    """None removes an entry. Keys without a namespace are Laguna's."""
    keys = {
        k if k.startswith(("general.", "tokenizer.")) else "laguna." + k: v for k, v in (keys or {}).items()
    }
    merged = base.keys | keys, base.tensors | (tensors or {})
    return ModelFile(*({name: value for name, value in part.items() if value is not None} for part in merged))


def as_ollama_writes_it():
    renamed = {
        "rope.freq_base_swa": "rope.swa.freq_base",
        "rope.dimension_count_swa": "rope.swa.dimension_count",
        "rope.scaling.yarn_beta_fast": "rope.scaling.beta_fast",
        "rope.scaling.yarn_beta_slow": "rope.scaling.beta_slow",
        "rope.scaling.yarn_attn_factor": "rope.scaling.attn_factor",
    }
    keys = dict.fromkeys(renamed) | {new: BASE.keys["laguna." + old] for old, new in renamed.items()}
    keys["attention.head_count"] = (BASE.keys["laguna.attention.head_count"], ValueType.UINT32)
    keys["attention.layer_types"] = ([int(x) for x in SLIDING], ValueType.UINT32)
    keys["attention.sliding_window_pattern"] = SLIDING
    keys |= {"expert_shared_count": 1, "attention.gating_type": 1, "dense_layers": [0]}
    model = altered(keys)
    model.tensors = {name.replace("attn_gate.", "attn_g."): tensor for name, tensor in model.tensors.items()}
    return model


SAME = {
    "ollama": as_ollama_writes_it(),
    "integer widths": altered(
        {
            "block_count": (5, ValueType.UINT8),
            "embedding_length": (256, ValueType.INT64),
            "expert_count": (8, ValueType.INT16),
            "attention.head_count_kv": ([2] * 5, ValueType.UINT64),
            "rope.freq_base": (5e5, ValueType.FLOAT64),
        }
    ),
    "defaults": altered(
        dict.fromkeys(
            ["rope.dimension_count", "rope.dimension_count_swa", "rope.freq_base_swa", "expert_gating_func"]
        )
        | dict.fromkeys(["expert_weights_norm", "rope.scaling.yarn_beta_slow", "leading_dense_block_count"])
    ),
    "finished attention factor": altered({"rope.scaling.yarn_attn_factor": 1.34657}),
    "ik's mistaken key": altered({"rope.scaling.yarn_ext_factor": 64.0}),
    "wrong vocab_size": altered({"vocab_size": 7}),
    "scalar pattern": altered({"attention.sliding_window_pattern": 4}),
}

EQUAL_PAIRS = {
    "tied head": (
        altered(tensors={"output.weight": None}),
        altered(tensors={"output.weight": BASE.tensors["token_embd.weight"]}),
    ),
    "patterns": (
        altered({"attention.sliding_window_pattern": 2}),
        altered({"attention.layer_types": [0, 1, 0, 1, 0]}),
    ),
    "no window": (altered({"attention.sliding_window": 0}), altered({"attention.sliding_window": None})),
    "sliding base": (
        altered({"rope.freq_base_swa": 99.0}),
        altered({"rope.freq_base_swa": None, "rope.swa.freq_base": 99.0}),
    ),
    "beta default": (
        altered({"rope.scaling.yarn_beta_fast": 32.0}),
        altered({"rope.scaling.yarn_beta_fast": None}),
    ),
}


@pytest.fixture(scope="module")
def base_file(folder):
    return BASE.write(folder / "base.gguf")


@pytest.fixture(scope="module")
def expected(lagoon, base_file):
    return lagoon.logits(base_file, TOKENS)


@pytest.mark.parametrize("name", SAME)
def test_other_spellings_of_the_same_model(lagoon, tmp_path, expected, name):
    assert np.array_equal(lagoon.logits(SAME[name].write(tmp_path / "m.gguf"), TOKENS), expected)


@pytest.mark.parametrize("name", EQUAL_PAIRS)
def test_two_spellings_of_another_model(lagoon, tmp_path, expected, name):
    first, second = (lagoon.logits(model.write(tmp_path / "m.gguf"), TOKENS) for model in EQUAL_PAIRS[name])
    assert np.array_equal(first, second)
    assert not np.array_equal(first, expected)


def test_a_scalar_head_count(lagoon, tmp_path):
    model = random_model(SHAPES["small-m"], "q8_0")
    scalar = altered({"attention.head_count": 16}, base=model).write(tmp_path / "scalar.gguf")
    assert np.array_equal(
        lagoon.logits(scalar, TOKENS), lagoon.logits(model.write(tmp_path / "m.gguf"), TOKENS)
    )


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"rope.dimension_count": 32}, "rope.dimension_count is 32"),
        ({"rope.scaling.yarn_attn_factor": 1.8}, "factor of 1.8"),
    ],
)
def test_doubtful_values_get_a_warning(lagoon, tmp_path, base_file, keys, warning):
    assert (
        warning in lagoon.ok("run", "-m", altered(keys).write(tmp_path / "m.gguf"), "-p", "x", "-n", 1).stderr
    )
    assert "warning" not in lagoon.ok("bench", "-m", base_file, "-p", 1, "-n", 0).stderr


def test_split_files(lagoon, tmp_path, expected):
    paths = BASE.write_split(tmp_path / "m", [0, 30, len(BASE.tensors) - 30])
    assert np.array_equal(lagoon.logits(paths[0], TOKENS), expected)
    assert np.array_equal(lagoon.logits(paths[2], TOKENS, "--no-mmap"), expected)
    renamed = paths[0].rename(tmp_path / "renamed.gguf")
    assert "must end in -00001-of-00003.gguf" in lagoon.refusal("serve", "-m", renamed)
    renamed.rename(paths[0])
    paths[2].write_bytes(paths[1].read_bytes())
    assert f"{paths[2]}: its header does not say" in lagoon.refusal("serve", "-m", paths[0])
    paths[1].unlink()
    assert f"{paths[1]}: No such file or directory (part 2 of 3)" in lagoon.refusal("serve", "-m", paths[0])


def test_a_split_set_of_less_than_one_part_is_refused(lagoon, tmp_path):
    model = ModelFile(BASE.keys | {"split.count": (0.5, ValueType.FLOAT32)}, {})
    path = model.write(tmp_path / "m-00001-of-00000.gguf")
    assert "split.count is out of range" in lagoon.refusal("inspect", path)


@pytest.mark.parametrize(
    ("shape", "name", "chat_format"),
    [("s", "S 2.1", "v8-preserve"), ("xs", "XS 2.1", "v8 "), ("xs2", "XS.2", "v5"), ("m", "M.1", "v4")],
)
def test_published_shapes_are_known_by_their_metadata(lagoon, tmp_path, shape, name, chat_format):
    model = random_model(replace(SHAPES[shape], layers=5, experts=16), "q4_k_m", hollow=True)
    log = lagoon.ok("run", "-m", model.write(tmp_path / "Laguna-XS-2.1.gguf"), "-c", 256, input=b"").stderr
    assert f"model: Laguna {name}," in log
    assert f"format {chat_format}" in log


def retyped(name, kind):
    return altered(tensors={name: Tensor(BASE.tensors[name].shape, kind, np.zeros(0, np.uint8))})


BAD_MODELS = {
    "its architecture is 'llama'": altered({"general.architecture": "llama"}),
    "laguna.block_count is missing": altered({"block_count": None}),
    "laguna.expert_count is not a number": altered({"expert_count": "eight"}),
    "laguna.expert_used_count is 9, outside 1 to 8": altered({"expert_used_count": 9}),
    "laguna.attention.head_count is not a number for each layer": altered({"attention.head_count": [12, 16]}),
    "laguna.expert_gating_func is 1": altered({"expert_gating_func": 1}),
    "laguna.rope.freq_base is nan": altered({"rope.freq_base": float("nan")}),
    "tensor blk.2.attn_k.weight is missing": altered(tensors={"blk.2.attn_k.weight": None}),
    "tensor blk.0.ffn_gate.weight is 256 x 512 x 1, but the metadata calls for 256 x 256": altered(
        {"feed_forward_length": 256}
    ),
    "unknown tensor blk.0.attn_sinks?x": altered(tensors={"blk.0.attn_sinks\nx": Tensor.of(np.ones(12))}),
    "tensor blk.1.ffn_up_exps.weight has the type I8, which": retyped(
        "blk.1.ffn_up_exps.weight", TensorType.I8
    ),
    "tensor output_norm.weight is F16": retyped("output_norm.weight", TensorType.F16),
    "no byte-level BPE vocabulary": altered({"tokenizer.ggml.merges": None}),
    "merge 0 does not join two tokens": altered({"tokenizer.ggml.merges": ["zz zz"]}),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_bad_models_are_refused(lagoon, tmp_path, cause):
    path = BAD_MODELS[cause].write(tmp_path / "m.gguf")
    line = lagoon.refusal("serve", "-m", path)
    assert line.startswith(f"lagoon: {path}: ")
    assert cause in line


BAD_BYTES = {
    "the file is empty": lambda data: b"",
    "not a GGUF file": lambda data: b"PK\3\4" + data[4:],
    "Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "web page": lambda data: b"\n<!DOCTYPE html>",
    "GGUF version 1": lambda data: b"GGUF\1" + data[5:],
    "it claims 18446744073709551615 tensors": lambda data: data[:8] + b"\xff" * 8 + data[16:],
    "the header runs past the end": lambda data: data[:3000],
    "is the download complete?": lambda data: data[:-1],
}


@pytest.mark.parametrize("cause", BAD_BYTES)
def test_bad_files_are_refused(lagoon, tmp_path, base_file, cause):
    path = tmp_path / "m.gguf"
    path.write_bytes(BAD_BYTES[cause](base_file.read_bytes()))
    line = lagoon.refusal("run", "-m", path, "-p", "x")
    assert line.startswith(f"lagoon: {path}: ")
    assert cause in line


def test_paths_that_are_not_files(lagoon, tmp_path):
    assert f"{tmp_path}/absent.gguf: No such file" in lagoon.refusal("bench", "-m", tmp_path / "absent.gguf")
    assert f"{tmp_path}: is a directory" in lagoon.refusal("serve", "-m", tmp_path)


def test_damaged_headers_never_crash(lagoon, tmp_path):
    shape = replace(SHAPES["small-s"], layers=2, hidden=32, heads=(2, 2), dense_width=32, expert_width=32)
    path = random_model(shape, "q8_0").write(tmp_path / "m.gguf")
    data, chance, refused = path.read_bytes(), random.Random(1), 0
    spans = [
        (0, data.index(b"SPECIAL_3")),
        (data.index(b"tokenizer.ggml.merges"), data.rindex(b".weight") + 48),
    ]
    for _ in range(300):
        damaged = bytearray(data)
        damaged[chance.randrange(*chance.choice(spans))] = chance.choice(
            [0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)]
        )
        path.write_bytes(damaged)
        done = lagoon.run("run", "-m", path, "-sys", "", "-p", "x", "-n", 2, "-t", 1)
        assert done.returncode in (0, 1)
        refused += done.returncode
    assert 100 < refused < 300


def test_too_little_memory(lagoon, tmp_path):
    path = random_model(replace(SHAPES["m"], layers=200, dense_layers=200), "q4_k_m", hollow=True).write(
        tmp_path / "m.gguf"
    )
    line = lagoon.refusal("serve", "-m", path, "--rope-scale", 256, "-c", 1 << 20)
    assert f"{path}: not enough memory: a context of 1048576 tokens needs 800." in line
    assert " fits" in line


@pytest.mark.parametrize("cause", ["cannot map the file: not enough memory", "not enough memory for the"])
def test_too_little_address_space(lagoon, hollow_xs, small_model, cause):
    if lagoon.sanitized:
        pytest.skip("AddressSanitizer needs terabytes of address space")
    path = hollow_xs if "map" in cause else small_model

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))

    arguments = ("--rope-scale", 128, "--yarn-orig-ctx", 8192, "-c", 400000)
    assert f"{path}: {cause}" in lagoon.refusal("serve", "-m", path, *arguments, preexec_fn=limit)


@pytest.mark.skipif(
    not {0, 1} <= os.sched_getaffinity(0), reason="the made-up machine has processors 0 and 1"
)
@pytest.mark.parametrize(
    ("machine", "spread"), [("pack:2 [numa] core:1 pu:1", True), ("pack:1 [numa] [numa] core:2 pu:1", False)]
)
def test_memory_is_interleaved_over_the_cores_own_nodes(lagoon, small_model, monkeypatch, machine, spread):
    if (
        not Path("/proc/self/numa_maps").exists()
        or " default " not in Path("/proc/self/numa_maps").read_text()
    ):
        pytest.skip("this system has no NUMA, or a policy of its own")
    monkeypatch.setenv("HWLOC_SYNTHETIC", machine)
    monkeypatch.setenv("HWLOC_THISSYSTEM", "1")
    with lagoon.serve(small_model, "-c", 256) as server:
        assert ("interleave" in Path(f"/proc/{server.process.pid}/numa_maps").read_text()) == spread
