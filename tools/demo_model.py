"""What the demo model is, apart from its weights: its shape, vocabulary and chat template."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from tokenizers import Tokenizer, models, trainers

from demo_conversations import Author
from laguna_vocabulary import ADDED, ALPHABET, splitter, vocabulary_keys
from random_model import Shape, shape_keys

PATH = Path(__file__).parent.parent / "models/demo.gguf"
TEMPLATE = Path(__file__).with_name("demo_template.jinja").read_text().strip()
SHAPE = Shape(128, 6, (2, 3), 256, 64, 2, experts=4, kv_heads=1, vocabulary=1024, window=128)


@cache
def renderer() -> Callable[..., str]:
    environment = jinja2.Environment()
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(TEMPLATE).render


def learn_merges() -> list[list[str]]:
    """Letters never merge with what stands before a word, nor does anything that an argument can hold.

    So an argument has the same tokens in the user's sentence as in the call, and copying it is easy to learn.
    """
    author, pieces = Author(seed=0), []
    for _ in range(1500):
        text = re.sub("|".join(map(re.escape, ADDED)), "\n", renderer()(author.conversation(1)))
        for piece, _ in splitter().pre_tokenize_str(text):
            if re.fullmatch(r'[Ġ"{}\[\]:,Ċ#]+|</|><|></', piece):
                pieces.append(piece)
            else:
                pieces += re.findall("[A-Za-z]+", piece)
    trainee = Tokenizer(models.BPE())
    size = SHAPE.vocabulary - len(ADDED)
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=list(ALPHABET.values()), show_progress=False
    )
    trainee.train_from_iterator(pieces, trainer)
    return list(json.loads(trainee.to_str())["model"]["merges"])


def metadata() -> dict[str, Any]:
    about = {"general.name": "Lagoon demo", "general.license": "mit", "tokenizer.chat_template": TEMPLATE}
    return shape_keys(SHAPE) | about | vocabulary_keys(learn_merges())
