#!/usr/bin/env python3
"""Times what constraints add to choosing a token, with a vocabulary of Laguna's size.

    PYTHONPATH=tools bench/constraints.py build

The build needs the tests. The vocabulary is learnt from the sources of Python's libraries, since a mask's
cost depends on how tokens begin. Each reply is written by a model that keeps to the schema, and then by one
that writes at random, whose draws are refused wherever few tokens fit. Times are of the processor, and leave
out what the same pick costs without a constraint.
"""

import argparse
import json
import statistics
import sysconfig
import tempfile
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer, models, trainers

from laguna_vocabulary import ADDED, ALPHABET, splitter, vocabulary_keys
from random_model import SHAPES, random_model
from typist import Json, case, document, function, render_call, run

TOKEN_SECONDS = 1 / 200
VOCABULARY = SHAPES["s"].vocabulary
TEXT = {"type": "string"}


def make_model(path: Path) -> Path:
    folders = {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")}
    sources = sorted(source for folder in folders for source in Path(folder).rglob("*.py"))
    trainee = Tokenizer(models.BPE())
    trainee.pre_tokenizer = splitter()
    size, alphabet = VOCABULARY - len(ADDED), list(ALPHABET.values())
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    trainee.train_from_iterator((source.read_text(errors="replace")[:20000] for source in sources), trainer)
    keys = vocabulary_keys(json.loads(trainee.to_str())["model"]["merges"])
    if len(keys["tokenizer.ggml.tokens"]) != VOCABULARY:
        raise SystemExit(f"these sources give only {len(keys['tokenizer.ggml.tokens'])} tokens")
    model = random_model(replace(SHAPES["small-s"], vocabulary=VOCABULARY), "q8_0", hollow=True)
    model.keys |= keys
    return model.write(path)


def record(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def workloads() -> dict[str, tuple[str, Json]]:
    """What the model writes, and the request's fields."""
    row = record(
        id=TEXT | {"format": "uuid"},
        when=TEXT | {"format": "date-time"},
        slug=TEXT | {"pattern": "^[a-z]+(-[a-z]+)*$", "maxLength": 40},
        price={"type": "number", "minimum": 0, "maximum": 1000, "multipleOf": 0.01},
        tags={
            "type": "array",
            "items": {"enum": [f"tag{i}" for i in range(1000)]},
            "uniqueItems": True,
            "maxItems": 3,
        },
        note={"anyOf": [TEXT | {"maxLength": 200}, {"type": "null"}]},
    )
    value = {
        "id": "123e4567-e89b-12d3-a456-426614174000",
        "when": "2026-01-02T03:04:05Z",
        "slug": "blue-chair",
    }
    rows = [
        value | {"price": i + 0.25, "tags": [f"tag{i}", "tag999"], "note": "As good as new."}
        for i in range(8)
    ]
    wide = {f"field_{i}": i for i in range(200)}
    edit = record(path=TEXT, content=TEXT, line={"type": "integer", "minimum": 1})
    tools = [function(f"tool_{i}", edit, strict=True) for i in range(40)]
    call = render_call("tool_7", {"path": "a.py", "content": Path(__file__).read_text()[:3000], "line": 3})
    return {
        "any JSON object": (json.dumps({"rows": rows}), {"response_format": {"type": "json_object"}}),
        "formats, patterns, enums": (
            json.dumps(rows, indent=2),
            document({"type": "array", "items": row, "minItems": 8}),
        ),
        "200 properties": (
            json.dumps(wide),
            document(record(**{key: {"type": "integer", "maximum": 999} for key in wide})),
        ),
        "40 strict tools, auto": ("I will edit the file.\n" + call, {"tools": tools}),
        "40 strict tools, required": (call, {"tools": tools, "tool_choice": "required"}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("--model", type=Path, help="take the vocabulary from this file; it is made if absent")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = args.model or Path(folder, "vocabulary.gguf")
        if not model.exists():
            make_model(model)
        print(f"{'':27}{'compiling':>10}{'keeps to it':>20}{'at random':>20}{'its worst 1%':>14}")
        for name, (text, fields) in workloads().items():
            plain = [case(text, tools=[function("f", {})])] * 3
            kept = [case(text, **fields)] * 3
            wild = [case(None, seed, max_tokens=200, **fields) for seed in range(10)]
            results = run(args.build, plain + kept + wild, model)
            if any(result["refused"] for result in results[3:6]):
                raise SystemExit(f"{name}: the text does not fit its schema")
            groups = results[:3], results[3:6], results[6:]
            base, keeping, guessing = ([s for result in group for s in result["seconds"]] for group in groups)
            usual = statistics.mean(base)
            added = [statistics.mean(seconds) - usual for seconds in (keeping, guessing)]
            cells = "".join(f"{1e6 * cost:10.0f} us {cost / TOKEN_SECONDS:6.1%}" for cost in added)
            worst = statistics.quantiles(guessing, n=100)[-1] - usual
            print(f"{name:27}{1e3 * results[3]['preparing']:7.1f} ms{cells}{1e6 * worst:11.0f} us")
        print(f"A plain pick took {1e6 * usual:.0f} us. Shares are of {1e3 * TOKEN_SECONDS:.0f} ms.")


if __name__ == "__main__":
    main()
