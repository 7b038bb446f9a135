"""The small models that are checked, and how close their logits must be to the stored ones."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from model_file import ModelFile
from random_model import RARE_TYPES, SHAPES, Shape, random_bytes, random_model

FOLDER = Path(__file__).parent.parent / "tests/fixtures/golden"
KEPT_COLUMNS = 64  # of each row, as f16, to keep the files small


@dataclass(frozen=True)
class Case:
    shape: Shape
    mix: str
    loud: bool = False
    length: int = 200

    @property
    def limit(self) -> float:
        """For a row's median relative error. Activations round to 8 bits, or BF16, to suit the weights."""
        return {"f32": 2e-3, "f16": 2e-3, "bf16": 2e-2}.get(self.mix, 6e-2)

    @property
    def kept_rows(self) -> slice:
        return slice(15, None, 16) if self.length > 4096 else slice(None)

    def model(self) -> ModelFile:
        return random_model(self.shape, self.mix, loud=self.loud)

    def tokens(self) -> list[int]:
        return [
            int(x) % self.shape.vocabulary for x in random_bytes("tokens", 2 * self.length).view(np.uint16)
        ]


S, XS, M = SHAPES["small-s"], SHAPES["small-xs"], SHAPES["small-m"]
CASES = {
    **{f"s-{mix}": Case(S, mix) for mix in ("f32", "bf16", "q8_0", "q4_k_m", "q5_k_m", "q8-q4", "motley")},
    **{f"s-{mix}-loud": Case(S, mix, loud=True) for mix in ("f16", "q4_k_m", "q8_0")},
    **{f"xs-{mix}": Case(XS, mix) for mix in ("f32", "q4_k_m")},
    **{f"m-{mix}": Case(M, mix) for mix in ("f32", "q4_k_m")},
    "s-f32-yarn128": Case(replace(S, yarn_factor=128, yarn_context=8192), "f32"),
    "s-f32-long": Case(replace(S, window=512, layers=3, heads=(6, 9), kv_heads=1), "f32", length=1400),
    "narrow-q8_0": Case(replace(S, hidden=96, dense_width=160, expert_width=32, heads=(2, 4)), "q8_0"),
}


# These need ggml.
RARE_CASES = {f"s-{mix}": Case(replace(S, layers=3), mix, length=48) for mix in RARE_TYPES}
RARE_CASES |= {
    f"s-{mix}-loud": Case(replace(S, layers=3), mix, loud=True, length=48) for mix in ("q4_1", "iq4_nl")
}
DEEP = replace(S, window=512, layers=3, heads=(2, 4), kv_heads=1, yarn_context=8192)
DEEP_CASES = {f"s-{mix}-deep": Case(DEEP, mix, length=8192) for mix in ("f32", "q4_k_m")}
ALL_CASES = CASES | RARE_CASES | DEEP_CASES


def fingerprint(model: ModelFile) -> str:
    """Tells a changed generator from a broken engine."""
    return hashlib.sha256(b"".join(tensor.data.tobytes() for tensor in model.tensors.values())).hexdigest()


def row_errors(logits: NDArray[np.float32], name: str) -> NDArray[np.float32]:
    expected = np.load(FOLDER / f"{name}.npz")["logits"].astype(np.float32)[: len(logits)]
    errors = np.linalg.norm(logits[:, :KEPT_COLUMNS] - expected, axis=1) / np.linalg.norm(expected, axis=1)
    return np.asarray(errors, dtype=np.float32)


def typical_error(logits: NDArray[np.float32], name: str) -> float:
    """By medians, since rounding can flip a near-tied choice of expert in single rows."""
    return max(float(np.median(quarter)) for quarter in np.array_split(row_errors(logits, name), 4))


def is_close(logits: NDArray[np.float32], name: str, limit: float) -> bool:
    """Few rows may be far off, as a flipped expert makes them, and none may be wrong.

    A row of zeros has an error of 1, and an unrelated row one of 1.4.
    """
    errors = row_errors(logits, name)
    return bool(
        np.isfinite(logits).all()
        and typical_error(logits, name) <= limit
        and np.mean(errors > 3 * limit) <= min(10 * limit, 0.1)
        and errors.max() < 0.8
    )
