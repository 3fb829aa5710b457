"""Vocabularies, files of word vectors, their downloads, and the names of mixed precision."""

import functools
import hashlib
import http.server
import threading
import zipfile
from collections import Counter

import numpy as np
import pytest

import widend as mx
from support.helpers import run_python
from widend import nd
from widend.contrib import amp
from widend.contrib.text import embedding
from widend.contrib.text.utils import count_tokens_from_str
from widend.contrib.text.vocab import Vocabulary

PLAIN = "a 1 2\nb 3 4.5\n"


@pytest.fixture
def load(tmp_path):
    def load(text, saved_as="utf8", **kwargs):
        (tmp_path / "vectors.txt").write_bytes(text.encode(saved_as))
        return embedding.CustomEmbedding(tmp_path / "vectors.txt", **kwargs)

    return load


def table(vectors):
    return dict(zip(vectors.idx_to_token, vectors.idx_to_vec.asnumpy().tolist(), strict=True))


def test_tokens_are_counted():
    counts = count_tokens_from_str("\ufeffa  B\r\nb\n", to_lower=True)
    assert counts == {"a": 1, "b": 2}
    assert count_tokens_from_str("a|c.c", "|", ".", counter_to_update=counts) is counts
    assert counts == {"a": 2, "b": 2, "c": 2}
    assert count_tokens_from_str("a12b", r"(\d)+") == {"a": 1, "b": 1}


def test_tokens_are_numbered_by_frequency():
    counts = Counter({"z": 2, "y": 2, "x": 3, "rare": 1, "<pad>": 9, "<unk>": 9})
    vocabulary = Vocabulary(counts, min_freq=2, reserved_tokens=["<pad>"])
    assert vocabulary.idx_to_token == ["<unk>", "<pad>", "x", "y", "z"]
    assert vocabulary.to_indices(["z", "rare"]) == [4, 0]
    assert vocabulary.to_tokens(np.int64(2)) == "x"
    assert Vocabulary(counts, 2).idx_to_token == ["<unk>", "<pad>", "x"]
    for index in (-1, 5):
        with pytest.raises(ValueError, match="not from 0 to 4"):
            vocabulary.to_tokens([index])


@pytest.mark.parametrize(
    "settings",
    [{"min_freq": 0}, {"reserved_tokens": ["<unk>"]}, {"reserved_tokens": "ab"}, {"counter": {}}],
)
def test_a_bad_vocabulary_is_refused(settings):
    with pytest.raises(AssertionError, match=f"`{next(iter(settings))}`"):
        Vocabulary(**settings)


@pytest.mark.parametrize(
    "text, settings",
    [
        ("\ufeff2 2\r\na 1 2 \r\n\r\nb 3 4.5", {}),
        ("  a  1   2\t\n \nb 3 4.5e0\n\n", {}),
        ('word,x,y\n"a",1,2,\n,,\nb , 3,4.5\n', {"elem_delim": ","}),
        ("\t0\t1\na\t1\t2\nb\t3\t4.5\n", {"elem_delim": "\t"}),
        (PLAIN, {"saved_as": "utf-16", "encoding": "utf-16"}),
    ],
)
def test_files_load_as_people_save_them(load, text, settings):
    assert table(load(text, **settings)) == {"<unk>": [0, 0], "a": [1, 2], "b": [3, 4.5]}


def test_a_token_may_be_odd(load):
    tokens = ["7", "\xa0", ".\xa0.", "a\u2028b", "\x85", "\u3000", "New York", '"', "nan"]
    vectors = load("".join(f"{token} {i} 0.5\n" for i, token in enumerate(tokens)))
    assert table(vectors) == {"<unk>": [0, 0]} | {own: [i, 0.5] for i, own in enumerate(tokens)}
    assert table(load("2 1\n5 3\n6 4\n")) == {"<unk>": [0], "5": [3], "6": [4]}


@pytest.mark.parametrize(
    "text, settings, message",
    [
        (PLAIN + "c 1 2 3\n", {}, "line 3 .* 2 numbers"),
        (PLAIN + "c\n", {}, "line 3"),
        (PLAIN + "c 1,5 2\n", {}, "line 3 .*1,5"),
        ("2 3\n" + PLAIN, {}, "line 2 .* 3 numbers"),
        ("a,1,2\nb,3,4\n", {}, "`elem_delim` ' '"),
        ("\n", {}, "no vectors"),
        (PLAIN, {"saved_as": "utf-16"}, "`encoding` 'utf8'"),
    ],
)
def test_a_bad_file_gets_its_cause(load, text, settings, message):
    with pytest.raises(mx.MXNetError, match=message):
        load(text, **settings)


def test_repeats_and_a_short_file_are_reported(load):
    with pytest.warns(UserWarning, match="first 'a'"):
        assert table(load(PLAIN + "a 5 6\n"))["a"] == [1, 2]
    with pytest.warns(UserWarning, match="has 2 vectors, but its first line says 9"):
        load("9 2\n" + PLAIN)


def test_reserved_tokens_keep_the_rows_in_step(load):
    vectors = load(PLAIN, reserved_tokens=["<pad>", "b"], init_unknown_vec=nd.ones)
    assert table(vectors) == {"<unk>": [1, 1], "<pad>": [1, 1], "b": [3, 4.5], "a": [1, 2]}


def test_vectors_are_looked_up_and_updated(load):
    vectors = load(PLAIN + "<unk> 7 7\n")
    assert vectors.get_vecs_by_tokens("A").asnumpy().tolist() == [7, 7]
    vectors.update_token_vectors("b", nd.array([8, 9]))
    found = vectors.get_vecs_by_tokens(["A", "b"], lower_case_backup=True)
    assert found.asnumpy().tolist() == [[1, 2], [8, 9]]
    with pytest.raises(ValueError, match="'c' has no id"):
        vectors.update_token_vectors(["a", "c"], nd.zeros((2, 2)))
    with pytest.raises(AssertionError, match=r"shape \(2, 2\)"):
        vectors.update_token_vectors(["a", "b"], nd.zeros(2))
    assert table(vectors)["a"] == [1, 2]


def test_large_ids_stay_exact(load):
    vectors, index = load("a 1\n"), 2**24 + 1
    vectors._idx_to_vec, vectors.token_to_idx["far"] = nd.zeros((index + 1, 1)), index
    vectors.update_token_vectors("far", nd.array([5]))
    assert vectors.idx_to_vec[index].asscalar() == vectors.get_vecs_by_tokens("far").asscalar() == 5


def test_embeddings_are_joined_for_a_vocabulary(load):
    vocabulary = Vocabulary(Counter("bbc"), unknown_token="?")
    both = [load(PLAIN, vocabulary=vocabulary), load("c 6\n<unk> 7\n")]
    joined = embedding.CompositeEmbedding(vocabulary, both)
    assert table(joined) == {"?": [0, 0, 7], "b": [3, 4.5, 7], "c": [0, 0, 6]}


def test_each_pretrained_file_has_its_archive():
    names = embedding.get_pretrained_file_names()
    assert (len(names["glove"]), len(names["fasttext"])) == (10, 327)
    for name in names["fasttext"]:
        assert embedding.FastText._get_download_file_name(name) == name.removesuffix("vec") + "zip"
    assert embedding.GloVe._get_download_file_name("glove.6B.50d.txt") == "glove.6B.zip"
    with pytest.raises(KeyError, match="no pretrained file 'x'"):
        embedding.create("GloVe", pretrained_file_name="x")


def test_a_pretrained_file_is_downloaded_once_and_repaired(tmp_path, monkeypatch):
    served, name = tmp_path / "gluon/embeddings/glove/glove.6B.zip", "glove.6B.50d.txt"
    served.parent.mkdir(parents=True)
    with zipfile.ZipFile(served, "w") as archive:
        archive.writestr(name, PLAIN)
    hashes = (hashlib.sha1(data).hexdigest() for data in (PLAIN.encode(), served.read_bytes()))
    monkeypatch.setitem(embedding.GloVe.pretrained_file_name_sha1, name, next(hashes))
    monkeypatch.setitem(embedding.GloVe.pretrained_archive_name_sha1, served.name, next(hashes))
    monkeypatch.setenv("MXNET_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        try:
            first = embedding.create("glove", pretrained_file_name=name)
            served.unlink()
            (tmp_path / "home/embeddings/glove" / name).write_text("a 0 0\n")
            assert table(embedding.GloVe(name)) == table(first)
        finally:
            server.shutdown()
    assert table(first)["b"] == [3, 4.5]


@pytest.mark.parametrize("name", ["init", "init_trainer", "scale_loss", "convert_hybrid_block"])
def test_mixed_precision_refuses_to_be_switched_on(name):
    with pytest.raises(mx.MXNetError, match=f"amp.{name}: .* not offered"):
        getattr(amp.amp, name)(None)


def test_they_load_on_first_use():
    code = """
        import sys
        mx.contrib.nd
        print("widend.contrib.text" in sys.modules, mx.contrib.text.vocab.Vocabulary().idx_to_token)
    """
    assert run_python(code).strip() == "False ['<unk>']"


def test_a_quoted_line_that_is_not_valid_csv_is_refused_by_its_number(load):
    with pytest.raises(mx.base.MXNetError, match=r"line 2 of .*vectors\.txt is not valid CSV"):
        load(f'a,1,2\n"{"b" * 200_000}",3,4\n', elem_delim=",")
