#!/usr/bin/env python3
"""Lists the options of a llama-server that our table of them lacks, and fails if there are any.

    check_option_table.py PATH/TO/llama-server

The tests check Lagoon against the table. This checks the table, for a new release of llama.cpp.
"""

import re
import subprocess
import sys
from pathlib import Path

TABLE = Path(__file__).parents[1] / "tests/fixtures/llama-server-options.txt"


def main(program: str) -> str | None:
    text = subprocess.run([program, "--help"], capture_output=True, text=True, check=True).stdout
    spellings = " ".join(re.findall(r"^(?:-[^\s,]+, +)*--?\w[^\s,]*", text, re.MULTILINE))
    theirs = set(spellings.replace(",", " ").split())
    if "--ctx-size" not in theirs:
        return f"{program} --help is not in llama-server's form"
    rows = [line.split("|") for line in TABLE.read_text().splitlines() if not line.startswith("#")]
    missing = theirs - {name for _, names, _ in rows for name in names.split()}
    return f"Not in {TABLE.name}: {' '.join(sorted(missing))}" if missing else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
