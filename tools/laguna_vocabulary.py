"""Vocabularies laid out like Laguna's: 70 added tokens, the 256 bytes, then the merged tokens."""

from collections.abc import Sequence
from typing import Any

from gguf import TokenType

MARKUP = {18: "<think>", 19: "</think>", 23: "<assistant>", 25: "<tool_call>", 26: "</tool_call>"}
CONTROL = {0: "〈|UNK|〉", 2: "〈|EOS|〉", 13: "|◊|", 14: "〈|", 15: "|〉", 24: "</assistant>"}
ADDED = [(MARKUP | CONTROL).get(index, f"〈|SPECIAL_{index}|〉") for index in range(70)]

_VISIBLE = [byte for byte in range(256) if 33 <= byte <= 126 or (byte >= 161 and byte != 173)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
ALPHABET = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(256 + i) for i, byte in enumerate(_HIDDEN)}


def spell(data: bytes) -> str:
    return "".join(ALPHABET[byte] for byte in data)


def vocabulary_keys(merges: Sequence[Sequence[str]], extra: Sequence[bytes] = ()) -> dict[str, Any]:
    """The tokenizer's GGUF keys. `extra` tokens come last, and no text encodes to them."""
    merged = dict.fromkeys(left + right for left, right in merges)
    normal = [*ALPHABET.values(), *merged, *map(spell, extra)]
    kinds = [TokenType.USER_DEFINED if index in MARKUP else TokenType.CONTROL for index in range(len(ADDED))]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "laguna",
        "tokenizer.ggml.tokens": ADDED + normal,
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds + [TokenType.NORMAL] * len(normal)],
        "tokenizer.ggml.merges": [f"{left} {right}" for left, right in merges],
        "tokenizer.ggml.bos_token_id": 2,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.eot_token_id": 24,
    }


def filler_merges(vocabulary_size: int) -> list[tuple[str, str]]:
    """Runs of lower-case letters, shortest first."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    words, merges = list(letters), []
    for index in range(vocabulary_size - len(ADDED) - 256):
        merges.append((words[index // 26], letters[index % 26]))
        words.append("".join(merges[-1]))
    return merges
