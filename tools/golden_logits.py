#!/usr/bin/env python3
"""Rewrite tests/fixtures/golden with the logits of Hugging Face transformers.

It needs torch and transformers 5.17 or later; the tests do not.
"""

import numpy as np

import demo_model
from demo_conversations import Author
from golden_cases import CASES, FOLDER, KEPT_COLUMNS, fingerprint
from laguna_vocabulary import reference_encoder
from model_file import ModelFile
from transformers_bridge import reference_logits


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


def main() -> None:
    write_demo()
    for name, case in CASES.items():
        model = case.model()
        logits = reference_logits(case.shape, model, case.tokens())[:, :KEPT_COLUMNS].astype(np.float16)
        np.savez(FOLDER / f"{name}.npz", logits=logits, fingerprint=fingerprint(model))
        print(name)


if __name__ == "__main__":
    main()
