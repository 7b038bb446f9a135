#!/usr/bin/env python3
"""Rewrite tests/fixtures/golden, or the cases that are named, with the logits of Hugging Face transformers.

It needs torch and transformers 5.17 or later; the tests do not.
"""

import sys

import numpy as np
import torch

import demo_model
from demo_conversations import Author
from draft_file import DRAFT_SHAPES, random_draft
from draft_network import draft_logits, target_taps
from golden_cases import ALL_CASES, CASES, FOLDER, KEPT_COLUMNS, fingerprint
from laguna_vocabulary import reference_encoder
from model_file import ModelFile
from transformers_bridge import loaded_network, reference_logits


def write_demo() -> None:
    """Trained weights, on a conversation several windows long."""
    model = ModelFile.read(demo_model.PATH)
    tokens = reference_encoder(model.keys)(
        demo_model.renderer()(Author(seed=5, held_out=True).conversation(5))
    )
    logits = reference_logits(demo_model.SHAPE, model, tokens)
    kept, best = logits[:, :KEPT_COLUMNS].astype(np.float16), logits.argmax(axis=1)
    np.savez_compressed(
        FOLDER / "demo.npz", logits=kept, best=best, tokens=tokens, fingerprint=fingerprint(model)
    )


def write_draft() -> None:
    """Blocks that are anchored inside the first window, and far beyond it."""
    case, shape = CASES["s-f32"], DRAFT_SHAPES["small"]
    target, tokens, anchors = loaded_network(case.shape, case.model()), case.tokens(), [0, 9, 47, 199]
    weights = {name: torch.from_numpy(tensor.values()) for name, tensor in random_draft(shape, "f32").items()}
    logits = draft_logits(weights, shape, target, target_taps(target, shape, tokens), tokens, anchors)
    np.savez(
        FOLDER / "draft.npz", logits=logits[..., :KEPT_COLUMNS].numpy().astype(np.float16), anchors=anchors
    )


def write_case(name: str) -> None:
    case = ALL_CASES[name]
    model = case.model()
    logits = reference_logits(case.shape, model, case.tokens())[case.kept_rows, :KEPT_COLUMNS]
    np.savez(FOLDER / f"{name}.npz", logits=logits.astype(np.float16), fingerprint=fingerprint(model))


def main() -> None:
    for name in sys.argv[1:] or ["demo", "draft", *ALL_CASES]:
        if name in ALL_CASES:
            write_case(name)
        else:
            {"demo": write_demo, "draft": write_draft}[name]()
        print(name)


if __name__ == "__main__":
    main()
