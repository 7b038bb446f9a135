"""Every weight type, and inspect, quantize and perplexity. The gguf package reads what we write."""

import hashlib
import json
import resource
import signal
import struct
import subprocess
from collections import Counter
from dataclasses import replace

import gguf
import numpy as np
import pytest

import demo_model
import write_codebooks
from draft_file import DRAFT_SHAPES, draft_file, random_draft
from golden_cases import CASES, RARE_CASES
from harness import assert_close, wait_until
from laguna_vocabulary import reference_encoder
from model_file import ModelFile, Tensor
from random_model import RARE_TYPES, SHAPES, random_model


@pytest.fixture
def _with_ggml(lagoon):
    if not lagoon.ggml:
        pytest.skip("this build has no ggml")


@pytest.fixture(scope="module")
def hollow_s(folder):
    return random_model(SHAPES["s"], "f16-q4", hollow=True).write(folder / "s-75.gguf")


def report(lagoon, *arguments):
    return json.loads(lagoon.ok(*arguments, "-o", "json").stdout)


@pytest.mark.parametrize("name", RARE_CASES)
def test_every_type_matches_transformers(lagoon, model_of, name):
    logits = lagoon.logits(model_of(name), RARE_CASES[name].tokens())
    assert_close(logits, name)
    assert np.array_equal(
        lagoon.logits(model_of(name), RARE_CASES[name].tokens()[:5], "-ub", 1, "-t", 3), logits[:5]
    )


def test_the_codebooks_are_the_gguf_package_s():
    assert write_codebooks.PATH.read_text() == write_codebooks.source()


def noise_of(kind):
    """Enough random blocks to name every entry of the largest codebook, all but surely. None is infinite."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind).integers(0, 256, (2048 * 256 // values, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.quants.dequantize(blocks, kind)).all(axis=1)
    return Tensor((1024, 256), kind, blocks[finite].reshape(-1))


def test_any_bytes_decode_as_in_the_gguf_package(lagoon, tmp_path):
    noise = {f"noise.{name}.weight": noise_of(gguf.GGMLQuantizationType[name.upper()]) for name in RARE_TYPES}
    source = random_model(SHAPES["small-s"], "f32")
    source.tensors |= noise
    options = ("--tensor-type", "noise=f32", "--allow-requantize")
    lagoon.ok("quantize", source.write(tmp_path / "in.gguf"), tmp_path / "out.gguf", *options)
    made = ModelFile.read(tmp_path / "out.gguf")
    for name, tensor in noise.items():
        assert made.tensors[name].type == gguf.GGMLQuantizationType.F32
        np.testing.assert_allclose(made.tensors[name].values(), tensor.values(), 1e-6, err_msg=name)


def test_inspect(lagoon, hollow_s, small_model):
    facts = report(lagoon, "inspect", hollow_s)
    assert (facts["model"], facts["kv_bytes_per_token"], facts["window_kv_bytes"], facts["yarn_factor"]) == (
        "Laguna S 2.1",
        48 * 1024,
        72 * 2**20,
        32,
    )
    assert {"role": "attention", "type": "F16", "count": 240}.items() <= next(
        row for row in facts["tensors"] if row["role"] == "attention"
    ).items()
    assert sum(row["bytes"] for row in facts["tensors"]) == facts["tensor_bytes"] == 75_169_369_088
    assert (
        facts["bytes_read_per_token"]
        == report(lagoon, "plan", "-m", hollow_s, "--assume", "RAM=99999")["devices"][0][
            "bytes_read_per_token"
        ]
    )
    assert (
        "warning: attention is not quantized; --attn-type q8_0 saves 2506 MiB"
        in lagoon.ok("inspect", hollow_s).stdout
    )
    assert (
        hashlib.sha256(small_model.read_bytes()).hexdigest()
        in lagoon.ok("inspect", "-m", small_model, "--sha256").stdout
    )
    assert (
        report(lagoon, "inspect", demo_model.PATH.with_name("demo-dflash.gguf"))["model"]
        == "DFlash draft model"
    )


def test_the_attention_preset_on_the_published_shape(lagoon, hollow_s):
    sizes = report(lagoon, "quantize", hollow_s, "--preset", "attn-q8", "--dry-run")
    assert round((sizes["input_tensor_bytes"] - sizes["output_tensor_bytes"]) / 2**20) == 2506
    assert sizes["types"] == {"Q4_K": 239, "Q6_K": 48, "Q8_0": 240, "F32": 287}


@pytest.mark.usefixtures("_with_ggml")
def test_the_k_preset_on_the_published_draft_s_shape(lagoon, tmp_path):
    shape = DRAFT_SHAPES["s"]
    draft = draft_file(shape, random_draft(shape, "bf16", hollow=True)).write(tmp_path / "d.gguf")
    sizes = report(lagoon, "quantize", draft, "--preset", "Q4_K_M", "--dry-run")
    assert (sizes["types"], sizes["input_tensor_bytes"]) == (
        {"Q4_K": 45, "Q6_K": 4, "F32": 27},
        2_230_081_536,
    )


def test_untouched_bytes_stay_and_q8_0_is_the_reference_s(lagoon, tmp_path):
    source = random_model(SHAPES["small-s"], "f16-q4")
    first, _ = source.write_split(tmp_path / "in", [9, len(source.tensors) - 9])
    lagoon.ok("quantize", first, tmp_path / "out é.gguf", "--preset", "attn-q8", "-t", 3)
    made = ModelFile.read(tmp_path / "out é.gguf")
    assert list(made.tensors) == list(source.tensors)
    assert made.keys == ModelFile.read(source.write(tmp_path / "whole.gguf")).keys | {
        "general.quantization_version": 2
    }
    for name, tensor in source.tensors.items():
        converted = tensor.type == gguf.GGMLQuantizationType.F16
        expected = (
            gguf.quants.quantize(tensor.values(), gguf.GGMLQuantizationType.Q8_0)
            if converted
            else tensor.stored()
        )
        assert (made.tensors[name].shape, made.tensors[name].data.tobytes()) == (
            tensor.shape,
            expected.tobytes(),
        )
    for options in ([], ["--no-mmap"], *([["-dev", "CPU", "-ngl", 3]] if lagoon.ggml else [])):
        at_load = lagoon.logits(first, range(30), "--attn-type", "q8_0", *options)
        assert np.array_equal(at_load, lagoon.logits(tmp_path / "out é.gguf", range(30), *options))


def relative_error(made, source, name, columns=slice(None)):
    ours, theirs = (model.tensors[name].values()[..., columns] for model in (made, source))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.usefixtures("_with_ggml")
def test_presets_and_patterns(lagoon, model_of, tmp_path):
    out = tmp_path / "out.gguf"
    lagoon.ok(
        "quantize",
        model_of("s-bf16"),
        out,
        "--preset",
        "q5_k_m",
        "--tensor-type",
        r"blk\.1\.ffn_up_exps=iq4_xs",
        "--tensor-type",
        "ffn_up=F16",
    )
    made, source = ModelFile.read(out), ModelFile.read(model_of("s-bf16"))
    types = {name.removesuffix(".weight"): tensor.type.name for name, tensor in made.tensors.items()}
    assert [
        types[name]
        for name in (
            "blk.1.ffn_up_exps",
            "blk.2.ffn_up_exps",
            "blk.2.ffn_down_exps",
            "blk.1.attn_q",
            "output",
            "blk.1.ffn_gate_inp",
        )
    ] == ["IQ4_XS", "F16", "Q6_K", "Q5_K", "Q6_K", "F32"]
    assert (
        Counter(types.values())["F32"]
        == Counter(tensor.type.name for tensor in source.tensors.values())["F32"]
    )
    assert max(relative_error(made, source, name) for name in made.tensors) < 0.09
    assert_close(lagoon.logits(out, CASES["s-bf16"].tokens()), "s-bf16", 0.2)


@pytest.mark.usefixtures("_with_ggml")
def test_an_importance_matrix_favours_its_columns_for_each_expert(lagoon, model_of, tmp_path):
    name, weights = "blk.1.ffn_up_exps.weight", np.ones((8, 256), np.float32)
    weights[1:, ::8] = 1000
    newer = ModelFile(
        {"general.type": "imatrix"},
        {f"{name}.in_sum2": Tensor.of(weights * 4), f"{name}.counts": Tensor.of(np.full((8, 1), 4))},
    )
    older = (
        struct.pack("<ii", 1, len(name))
        + name.encode()
        + struct.pack("<ii", 1, weights.size)
        + weights.tobytes()
    )
    (tmp_path / "older").write_bytes(older)
    made = []
    for option in ([], ["--imatrix", newer.write(tmp_path / "newer")], ["--imatrix", tmp_path / "older"]):
        lagoon.ok(
            "quantize",
            model_of("s-f32"),
            tmp_path / f"{len(made)}.gguf",
            "--tensor-type",
            f"{name}=q4_k",
            *option,
        )
        made.append(ModelFile.read(tmp_path / f"{len(made)}.gguf"))
    plain, first, second = (
        relative_error(one, CASES["s-f32"].model(), name, slice(0, None, 8)) for one in made
    )
    assert first == second < 0.8 * plain
    (tmp_path / "older").write_bytes(older[:-5])
    assert "cut short" in lagoon.refusal(
        "quantize", model_of("s-f32"), tmp_path / "x", "--preset", "q8_0", "--imatrix", tmp_path / "older"
    )
    assert "needs an importance matrix" in lagoon.refusal(
        "quantize", model_of("s-f32"), tmp_path / "x", "--tensor-type", "exps=iq2_xxs"
    )


def test_a_failed_conversion_leaves_nothing_and_harms_nothing(
    lagoon, small_model, model_of, hollow_s, tmp_path
):
    out, before = tmp_path / "out.gguf", small_model.read_bytes()
    out.write_text("older")
    (tmp_path / "link").symlink_to(small_model)
    broken = random_model(replace(SHAPES["small-s"], layers=2), "f32")
    broken.tensors["blk.1.attn_q.weight"].data[:4] = 255
    for arguments, cause in [
        ((small_model, out, "--preset", "q8_0"), "--allow-requantize"),
        (
            (small_model, tmp_path / "link", "--preset", "q8_0", "--allow-requantize"),
            "would replace the input",
        ),
        ((small_model, out, "--tensor-type", "norm=q8_0"), "matches no matrix"),
        ((small_model, out, "--tensor-type", "(=q8_0"), "not a regular expression"),
        ((small_model, out, "--tensor-type", "attn=q9"), "not PATTERN=TYPE"),
        ((model_of("narrow-q8_0"), out, "--tensor-type", "attn_q=q4_k"), "cannot hold"),
        (
            (broken.write(tmp_path / "nan.gguf"), out, "--preset", "q8_0"),
            "blk.1.attn_q.weight: it has values that are not finite",
        ),
    ]:
        assert cause in lagoon.refusal("quantize", *arguments)
    limited = lagoon.run(
        "quantize",
        small_model,
        out,
        "--preset",
        "attn-q8",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)),
    )
    assert "File too large" in limited.stderr
    long = random_model(replace(SHAPES["xs"], layers=2), "f16", hollow=True).write(tmp_path / "long.gguf")
    with subprocess.Popen([lagoon.program, "quantize", long, out, "--preset", "q8_0"]) as process:
        wait_until(lambda: list(tmp_path.glob("*.part")))
        process.send_signal(signal.SIGINT)
    assert (
        process.returncode,
        out.read_text(),
        small_model.read_bytes() == before,
        list(tmp_path.glob("*.part")),
    ) == (1, "older", True, [])


def test_perplexity_and_divergence_follow_from_the_logits(lagoon, tmp_path):
    text = "Hello! I am a tiny demo.\nThe weather is: 17 C, sunny, é.\n" * 12
    (tmp_path / "text").write_bytes(("\ufeff" + text + "\n").replace("\n", "\r\n").encode())
    lagoon.ok("quantize", "--demo", tmp_path / "q8.gguf", "--preset", "q8_0")
    tokens = [2, *reference_encoder(ModelFile.read(demo_model.PATH).keys)(text)]
    chunks = [[2, *tokens[at + 1 : at + 64]] for at in (0, 64)]

    def log_logprobs(model, *options):
        logits = np.concatenate([lagoon.logits(model, chunk, *options)[32:-1] for chunk in chunks]).astype(
            np.float64
        )
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    base, following = log_logprobs(demo_model.PATH), [token for chunk in chunks for token in chunk[33:]]
    common = ("perplexity", "-f", tmp_path / "text", "-c", 64, "--chunks", 2)
    for model, options, against in [
        (tmp_path / "q8.gguf", [], ["--base", demo_model.PATH]),
        (demo_model.PATH, ["-ctk", "q4_0"], ["--base-kv", "f16"]),
    ]:
        ours, scores = log_logprobs(model, *options), report(lagoon, *common, "-m", model, *options, *against)
        assert (scores["tokens"], scores["perplexity"]) == (
            62,
            pytest.approx(np.exp(-ours[range(62), following].mean()), rel=1e-4),
        )
        assert scores["kl_divergence"] == pytest.approx(
            (np.exp(base) * (base - ours)).sum(axis=1).mean(), rel=1e-2
        )
        assert scores["top_token_agreement"] == np.mean(ours.argmax(axis=1) == base.argmax(axis=1))
    assert "a chunk of 512 needs more" in lagoon.refusal("perplexity", "--demo", "-f", tmp_path / "text")
