"""Token ids against Hugging Face's tokenizers, on a vocabulary of the real size."""

import json
import random
import sysconfig
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from laguna_vocabulary import ADDED, ALPHABET, reference_encoder, vocabulary_keys
from random_model import SHAPES, random_model

SIZE = 100352
SCRIPTS = [
    "etaoinsrhl",
    "ETAOIN",
    "éüßſñİ",
    "привет",
    "的一是不了人",
    "مرحبا",
    "नमस्ते",
    "한국어",
    "😀👍🏽\u200d",
    "0123456789",
    "٣²Ⅷ",
]
ODDITIES = [
    "\r\n",
    "\n",
    "\r",
    " ",
    "  ",
    "\t",
    "\x0b",
    "\x1c",
    "\x85",
    "\xa0",
    "\u180e",
    "\u2028",
    "\u3000",
    "\ufeff",
    "\0",
]
ODDITIES += [
    "'s",
    "'LL",
    "'ſ",
    "'Re",
    "'",
    ";",
    "();",
    "</",
    ">",
    "e\u0301",
    "〈",
    "|",
    "<think",
    "\U00031350",
    "\U00011f50",
]


def random_text(chance, added=()):
    def part():
        kind = chance.random()
        if kind < 0.4:
            return "".join(chance.choices(chance.choice(SCRIPTS), k=chance.randint(1, 9)))
        if kind < 0.95:
            return chance.choice(ODDITIES) * chance.choice([1, 1, 1, 2, 5])
        return chance.choice(added) if added and kind < 0.98 else chr(chance.randrange(0xD800))

    return "".join(part() for _ in range(chance.randint(0, 30)))


def python_sources():
    return [
        path.read_text(errors="replace") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    ]


@pytest.fixture(scope="module")
def keys():
    """Trained without the splitting, so that a wrong split changes the ids."""
    chance, trainee = random.Random(1), Tokenizer(models.BPE())
    trainee.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    texts = [random_text(chance) for _ in range(8000)] + "".join(python_sources()[:60]).splitlines()
    # Every byte merges with the probes of test_every_character_is_classed_alike.
    probes = [("x", letter) for letter in ALPHABET.values()] + [("!", letter) for letter in ALPHABET.values()]
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE, initial_alphabet=list(ALPHABET.values()), show_progress=False
    )
    trainee.train_from_iterator(texts, trainer)
    merges = list(
        dict.fromkeys(probes + [tuple(pair) for pair in json.loads(trainee.to_str())["model"]["merges"]])
    )
    merges = merges[: SIZE - len(ADDED) - 256]
    assert len(merges) == 100026
    return vocabulary_keys(merges)


@pytest.fixture(scope="module")
def reference(keys):
    return reference_encoder(keys)


@pytest.fixture(scope="module")
def server(lagoon, folder, keys):
    model = random_model(replace(SHAPES["small-s"], vocabulary=SIZE), "q4_k_m", hollow=True)
    model.keys |= keys
    with lagoon.serve(model.write(folder / "vocabulary.gguf")) as running:
        yield running


def tokenize(server, text, **fields):
    return server.ok("/tokenize", {"content": text, **fields})["tokens"]


def test_random_texts(server, reference):
    chance = random.Random(2)
    for _ in range(5000):
        text = random_text(chance, ADDED[:27])
        tokens = tokenize(server, text)
        assert tokens == reference(text), repr(text)
    assert server.ok("/detokenize", {"tokens": tokens})["content"] == text


def test_source_files_with_either_line_ending(server, reference):
    for source in python_sources()[55:70]:
        for text in (source, source.replace("\n", "\r\n")):
            tokens = tokenize(server, text)
            assert tokens == reference(text)
            assert server.ok("/detokenize", {"tokens": tokens})["content"] == text


def test_every_character_is_classed_alike(server, reference):
    points = [point for point in range(0x32400) if not 0xD800 <= point < 0xE000]
    for first in range(0, len(points), 20000):
        text = "".join(f"x{chr(point)}\n!{chr(point)}\n" for point in points[first : first + 20000])
        assert tokenize(server, text) == reference(text)


@pytest.mark.parametrize("unit", ["a", " ", "\r\n", " \r", "〈|", "的"])
def test_long_runs(server, reference, unit):
    assert tokenize(server, unit * 100000 + "x") == reference(unit * 100000 + "x")


@pytest.mark.parametrize("letters", [*SCRIPTS[:5], "ab", "=-"])
def test_long_words_are_merged_in_windows_without_a_seam(server, reference, letters):
    chance = random.Random(letters)
    for length in (4095, 4096, 4097, 7700, 30000):
        word = "".join(chance.choice(letters) * chance.choice([1, 1, 1, 2, 70]) for _ in range(length))[
            :length
        ]
        assert tokenize(server, word) == reference(word)


def test_a_long_word_whose_end_decides_its_start(lagoon, tmp_path):
    """Pairs of these letters merge from the right, so no window can know how the word begins."""
    letters = [chr(0x4E00 + i) for i in range(2001)]
    spelt = ["".join(ALPHABET[byte] for byte in letter.encode()) for letter in letters]
    merges = list(dict.fromkeys(pair for one in spelt for pair in [(one[0], one[1]), (one[:2], one[2])]))
    merges += reversed(list(pairwise(spelt)))
    model = random_model(
        replace(SHAPES["small-s"], layers=2, vocabulary=len(ADDED) + 256 + len(merges)), "q8_0", hollow=True
    )
    model.keys |= vocabulary_keys(merges)
    with lagoon.serve(model.write(tmp_path / "chain.gguf")) as server:
        for word in ("".join(letters), "".join(letters[:-1])):
            assert tokenize(server, word) == reference_encoder(model.keys)(word)


def test_options(server):
    assert tokenize(server, "<think></assistant>", add_special=True) == [2, 18, 24]
    plain = tokenize(server, "<think></assistant>", parse_special=False)
    assert plain[0] == 18
    assert min(plain[1:]) >= len(ADDED)
    pieces = [token["piece"] for token in tokenize(server, "!\n\U0010ffff", with_pieces=True)]
    assert pieces == ["!", "\n", [0xF4], [0x8F], [0xBF], [0xBF]]


def test_half_a_surrogate_pair_is_replaced(server):
    assert server.ok("/tokenize", b'{"content": "a\\ud83d b"}')["tokens"] == tokenize(server, "a\ufffd b")


def test_valid_escapes_arrive_unchanged(server):
    """Every high surrogate, with the low ones at both ends, and escapes that only look like a pair."""
    text = "".join(chr(0x10000 + 0x400 * high + low) for high in range(0x400) for low in (0, 0x3FF))
    text += '\\ud876\\udc00 \\\U0002d800 " \0 \x7f \u2028 \uffff /'
    tokens = server.ok("/tokenize", json.dumps({"content": text}).encode())["tokens"]
    assert server.ok("/detokenize", {"tokens": tokens})["content"] == text
    status, reply = server.request("/tokenize", b'{"content\\u0000x": "a"}')
    assert (status, "u0000 in a key" in reply["error"]["message"]) == (400, True)
