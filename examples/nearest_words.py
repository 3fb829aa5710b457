"""Find each word's nearest neighbours in a pretrained model's table of word vectors.

    pip install ".[examples]"
    python examples/nearest_words.py king paris [--model NAME_OR_FOLDER]

The model is a name on Hugging Face, or a folder with a BERT-style model's `model.safetensors` and
`vocab.txt`.
"""

import argparse
import sys
import unicodedata
from pathlib import Path

import ml_dtypes  # noqa: F401 (lets NumPy read bfloat16 tables)
import numpy as np
from safetensors import SafetensorError, safe_open

from widend import nd

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def model_file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    if Path(model).is_absolute() or model.startswith("."):
        raise ValueError(f"{model} is not a folder")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def load_model(model: str) -> tuple[list[str], nd.NDArray]:
    """The vocabulary, and a row of length 1 for each of its words."""
    # Not splitlines(): some tokens are characters that it takes for line ends.
    words = model_file(model, "vocab.txt").read_text("utf-8-sig").rstrip("\n").split("\n")
    with safe_open(model_file(model, "model.safetensors"), "numpy") as weights:
        names = [name for name in list(weights.keys()) if name.endswith("word_embeddings.weight")]
        if not names:
            raise ValueError(f"{model} has no tensor named word_embeddings.weight")
        table = nd.array(weights.get_tensor(names[0]))
    if len(words) > len(table):
        raise ValueError(f"{model} has {len(words)} words but only {len(table)} vectors")
    table = table[: len(words)]
    return words, table / nd.maximum(table.square().sum(axis=1, keepdims=True).sqrt(), 1e-12)


def find_row(word: str, rows: dict[str, int]) -> int:
    """Uncased models keep their words in lower case and without accents."""
    plain = "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
    for form in (word, word.lower(), plain.lower()):
        if form in rows:
            return rows[form]
    raise ValueError(f"{word!r} is not a whole word in this model's vocabulary")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=["king", "paris", "computer"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--count", type=int, default=5, help="neighbours for each word")
    options = parser.parse_args()
    if options.count < 1:
        parser.error("--count must be at least 1")

    words, table = load_model(options.model)
    rows = {word: row for row, word in enumerate(words)}
    ids = [find_row(word, rows) for word in options.words]
    vectors = nd.Embedding(nd.array(ids, dtype="int64"), table, *table.shape)
    cosines = nd.dot(vectors, table, transpose_b=True).asnumpy()
    for own, scores in zip(ids, cosines, strict=True):
        # Word pieces ("##ing") and markers ("[CLS]") are not words.
        ranked = [
            r for r in np.argsort(-scores) if r != own and not words[r].startswith(("##", "["))
        ]
        nearest = (f"{words[row]} ({scores[row]:.2f})" for row in ranked[: options.count])
        print(f"{words[own]}: {', '.join(nearest)}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit(f"nearest_words: {error}")
