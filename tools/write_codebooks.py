#!/usr/bin/env python3
"""Write src/kernels/codebooks.c from the tables of the gguf package, in the layout of kernels/coded.h."""

from pathlib import Path
from typing import Any

from gguf import quants

PATH = Path(__file__).resolve().parents[1] / "src/kernels/codebooks.c"
TYPES: list[Any] = [quants.IQ1_S, quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S]
ENTRIES_IN_LINE = 13
HEADER = """\
/* The codebooks of the IQ types. Written by tools/write_codebooks.py; do not edit.
 *
 * They are part of the GGUF format, and come from the gguf package: copyright (c) 2023 Georgi Gerganov, under
 * the MIT licence. See LICENSE. */
#include "kernels/coded.h"

/* clang-format off */
"""


def entry_bit(width: int, i: int) -> int:
    """As in kernels/coded.h."""
    return i % 2 * 8 + (i // 2 * 4 if width == 4 else i // 2 % 2 * 2 + i // 4 * 4)


def table(kind: Any) -> str:
    kind.init_grid()
    count, width = kind.grid_shape
    entries = [
        sum(kind.grid_map.index(level) << entry_bit(width, i) for i, level in enumerate(levels))
        for levels in kind.grid.reshape(count, width)
    ]
    lines = [
        "    " + " ".join(f"{entry:#06x}," for entry in entries[at : at + ENTRIES_IN_LINE])
        for at in range(0, count, ENTRIES_IN_LINE)
    ]
    name = f"{kind.__name__}_CODEBOOK[{count}]"
    return f"_Alignas(64) const codebook_entry {name} = {{\n" + "\n".join(lines) + "\n};\n"


def source() -> str:
    return HEADER + "\n".join(table(kind) for kind in TYPES)


if __name__ == "__main__":
    PATH.write_text(source())
