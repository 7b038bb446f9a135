"""Vocabularies laid out like Laguna's: 70 added tokens, the 256 bytes, then the merged tokens."""

from collections.abc import Callable, Sequence
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, models, pre_tokenizers

MARKUP = {18: "<think>", 19: "</think>", 23: "<assistant>", 25: "<tool_call>", 26: "</tool_call>"}
CONTROL = {
    0: "〈|UNK|〉",
    2: "〈|EOS|〉",
    8: "〈|SEP|〉",
    9: "〈|PAD|〉",
    12: "〈|MASK|〉",
    24: "</assistant>",
}
CONTROL |= {13: "|◊|", 14: "〈|", 15: "|〉"}
ADDED = [(MARKUP | CONTROL).get(index, f"〈|SPECIAL_{index}|〉") for index in range(70)]

LINES = r"(?:\r?\n)+(?!\r?\n)"
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
WORDS += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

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
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.padding_token_id": 9,
        "tokenizer.ggml.mask_token_id": 12,
    }


def filler_merges(vocabulary_size: int) -> list[tuple[str, str]]:
    """Runs of lower-case letters, shortest first."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    words, merges = list(letters), []
    for index in range(vocabulary_size - len(ADDED) - 256):
        merges.append((words[index // 26], letters[index % 26]))
        words.append("".join(merges[-1]))
    return merges


def splitter() -> Any:
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(LINES), "merged_with_next"),
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


def reference_encoder(keys: dict[str, Any]) -> Callable[[str], list[int]]:
    """Hugging Face's tokenizer, set up as Laguna's is, on the vocabulary in these GGUF keys."""
    # Added tokens stay out of the merges' table, as a normal token can have the same spelling.
    names = [f"{text}\0" for text in ADDED] + keys["tokenizer.ggml.tokens"][len(ADDED) :]
    merges = [tuple(merge.split(" ")) for merge in keys["tokenizer.ggml.merges"]]
    tokenizer = Tokenizer(models.BPE({name: index for index, name in enumerate(names)}, merges))
    tokenizer.pre_tokenizer = splitter()
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in ADDED])
    real_ids = {tokenizer.token_to_id(text): index for index, text in enumerate(ADDED)}
    return lambda text: [real_ids.get(token, token) for token in tokenizer.encode(text).ids]
