#!/usr/bin/env python3
"""Has a scripted model write each instance of the JSON Schema Test Suite, as a document and as an argument.

Give it a build with the tests, and the suite's tests/draft2020-12 folder. It fails if an invalid instance is
returned as valid, or a valid one is changed.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

from typist import Json, case, document, function, render_call, run


def moved(schema: Any) -> Any:
    """With its references pointing to its place under a tool's property."""
    if isinstance(schema, list):
        return [moved(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: value if key in ("enum", "const") else moved(value) for key, value in schema.items()}
    target = inner.get("$ref")
    if isinstance(target, str) and (target == "#" or target.startswith("#/")):
        inner["$ref"] = "#/properties/v" + target[1:]
    return inner


def as_argument(schema: Any) -> Json:
    return function(
        "f", {"type": "object", "properties": {"v": moved(schema)}, "required": ["v"]}, strict=True
    )


def outcome(result: Json, schema: Any, instance: Any, in_call: bool) -> str:
    if "error" in result:
        return "400"
    if result["refused"] or result["finish"] == "length":
        return "blocked"
    written = json.loads(result["calls"][0][1])["v"] if in_call else json.loads(result["content"])
    if json.dumps(written) == json.dumps(instance):
        return "unchanged"
    # Arguments have no types of their own: the markup of 1 and of "1" is the same.
    is_alike = in_call and render_call("f", {"v": written}) == render_call("f", {"v": instance})
    return "retyped" if is_alike and Draft202012Validator(schema).is_valid(written) else "changed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--verbose", action="store_true", help="list the 400s and the retyped arguments too")
    args = parser.parse_args()
    tests = [
        (path.stem, group["schema"], test)
        for path in sorted(args.suite.glob("*.json"))
        for group in json.loads(path.read_text())
        for test in group["tests"]
    ]
    faults = 0
    for in_call in (False, True):
        cases = [
            case(render_call("f", {"v": test["data"]}), seed, tools=[as_argument(schema)])
            if in_call
            else case(json.dumps(test["data"], ensure_ascii=False), seed, **document(schema))
            for seed, (_, schema, test) in enumerate(tests)
        ]
        counts: Counter[tuple[bool, str]] = Counter()
        for (name, schema, test), result in zip(tests, run(args.build, cases), strict=True):
            found = outcome(result, schema, test["data"], in_call)
            counts[test["valid"], found] += 1
            is_fault = found in (("blocked", "changed") if test["valid"] else ("unchanged", "changed"))
            faults += is_fault
            if is_fault or (args.verbose and found in ("400", "retyped")):
                print(
                    f"{name}: {found}: {json.dumps(test['data'])} in {json.dumps(schema)[:200]}",
                    result.get("error", ""),
                )
        for valid in (True, False):
            found_counts = ", ".join(
                f"{count} {what}" for (own, what), count in sorted(counts.items()) if own == valid
            )
            print(
                f"{'argument' if in_call else 'document'}, {'valid' if valid else 'invalid'}: {found_counts}"
            )
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
