"""The examples, and the README's."""

import gzip
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.helpers import ROOT, run_python, shared_file, snippets

HEADER = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def losses(path, *arguments):
    done = example("click_model", path, *arguments)
    assert done.returncode == 0, done.stderr
    return [float(loss) for loss in re.findall(r"log loss ([\d.]+)", done.stdout)]


def clicks():
    """Made-up rows in which only the top bit of one id tells the label."""
    return [
        [str(i % 2), "3", *[""] * 12, f"{7 + i % 2 * 2**31:08x}", *[""] * 25] for i in range(64)
    ]


def as_text(rows, delimiter="\t", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def test_two_towers_learn_the_tastes():
    done = example("two_tower")
    first, *_, last = map(float, re.findall(r": loss ([\d.]+)", done.stdout))
    assert last < 2.2 and first > 4.8


def test_matrix_factorization_learns_rows_past_2_32():
    done = example("matrix_factorization")
    assert done.returncode == 0, done.stderr
    first, *_, last = map(float, re.findall(r": loss ([\d.]+)", done.stdout))
    assert last < 0.02 and first > 0.5
    assert "200 of 200 rows past 2^32 learned, and 0 of" in done.stdout


def test_click_model_learns_the_criteo_sample():
    first, *_, last = losses(shared_file("criteo_sample.csv"))
    # Always answering with the sample's click rate gives 0.557.
    assert last < 0.5 < first


def test_click_model_reads_each_form_alike(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = clicks()
    forms = [
        as_text(rows).encode(),
        gzip.compress(as_text(rows).encode()),
        as_text([HEADER, *rows, []], ",", "\r\n").encode("utf-8-sig"),
        as_text([row[::-1] for row in [HEADER, *rows]], ";").encode("utf-16"),
        as_text(
            [["Clicks of May"], [], HEADER, *rows[:9], [" "], [""] * 40, *rows[9:]], "|"
        ).encode(),
        as_text(
            [[], *([f" {cell.upper()} " for cell in row] + [""] for row in rows)], ","
        ).encode(),
    ]
    texts = dict(zip(HEADER, zip(*rows, strict=True), strict=True))
    numbers = {
        name: [int(cell, 16) if cell else None for cell in own] for name, own in texts.items()
    }
    for columns in (texts, numbers):
        pq.write_table(pa.table(columns), tmp_path / "clicks")
        forms.append((tmp_path / "clicks").read_bytes())
    results = []
    for form in forms:
        (tmp_path / "clicks").write_bytes(form)
        results.append(losses(tmp_path / "clicks", "--batch-size", "4"))
    assert results == [results[0]] * len(forms) and results[0][-1] < 0.2


@pytest.mark.parametrize(
    "column, value, message",
    [
        (0, "2", "not 0 or 1"),
        (14, "1ffffffff", "not a 32-bit hex id"),
        (39, "a\tb", "found 41"),
        (3, "inf", "not a finite count"),
        (3, "1,5", "'1,5' is not"),
        (20, "-1", "hex id"),
        (0, "", "not 0 or 1"),
    ],
)
def test_click_model_names_the_bad_line(column, value, message, tmp_path):
    rows = clicks()
    rows[2][column] = value
    (tmp_path / "clicks").write_text(as_text([rows[0], [], [" "], *rows[1:]]))
    done = example("click_model", tmp_path / "clicks")
    assert done.returncode == 1 and re.search(f"line 5: .*{message}", done.stderr)


def test_click_model_shows_progress_on_a_terminal_and_plots_its_loss(tmp_path, monkeypatch):
    (tmp_path / "clicks").write_text(as_text(clicks()))
    arguments = [tmp_path / "clicks", "--epochs", "2", "--plot", tmp_path / "loss.svg"]
    assert re.fullmatch(r"27 keys stored; .*\n", example("click_model", *arguments).stderr)
    assert "log loss" in (tmp_path / "loss.svg").read_text()
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "epoch 2 of 2" in example("click_model", *arguments).stderr
    done = example("click_model", tmp_path / "clicks", "--plot", tmp_path / "absent" / "loss.png")
    assert done.returncode == 2 and "does not exist" in done.stderr and not done.stdout


def test_gluon_recommender_learns_and_exports(tmp_path):
    done = example("gluon_recommender", "--epochs", "5", "--output", tmp_path / "model")
    assert done.returncode == 0, done.stderr
    guessing, *_, last = map(float, re.findall(r"RMSE (?:of )?(\d\.\d+)", done.stdout))
    assert last < guessing / 2
    assert "the same ratings" in done.stdout and f"For user {2**64}: " in done.stdout


@pytest.fixture
def read_ratings(tmp_path):
    read = runpy.run_path(str(ROOT / "examples/gluon_recommender.py"))["read_ratings"]

    def from_text(text, encoding="utf-8"):
        (tmp_path / "ratings").write_bytes(text.encode(encoding))
        return read(tmp_path / "ratings")

    return from_text


def test_gluon_recommender_reads_each_form_alike(read_ratings):
    header, users = ["userId", "Movie ID", "RATING", "time"], [str(2**64), str(2**64 + 1)]
    rows = [[users[0], "7", "3.5", "1"], [users[1], "7", "4", "2"]]
    forms = [
        *((as_text(rows, separator), "ascii") for separator in ("::", "\t", ",", " ", " , ")),
        (as_text([["a", "b", "c", "d"], *rows, []], ",", "\r\n"), "utf-8-sig"),
        (as_text([row[::-1] for row in [header, *rows]], ";").replace(".", ","), "utf-16"),
        (as_text([["The ratings of May"], [], header, [""] * 4, *rows], ","), "utf-8"),
    ]
    for form in forms:
        ratings = read_ratings(*form)
        assert ratings.ids == {"users": users, "items": ["7"]}
        assert [column.tolist() for column in ratings[1:]] == [[0, 1], [0, 0], [3.5, 4]]


@pytest.mark.parametrize(
    "line, message",
    [("1,2", "found 2"), ("1,2,3,5", "found 4"), ("1,2,nan", "rating"), ("1.8E+19,2,3", "rounded")],
)
def test_gluon_recommender_names_the_bad_line(line, message, read_ratings):
    with pytest.raises(ValueError, match=f"line 3: .*{message}"):
        read_ratings(f"1,1,5\n\n{line}\n2,2,4\n")


def test_a_server_follows_a_trainer():
    done = example("online_learning", "--deltas", "5")
    assert done.returncode == 0, done.stderr
    *_, (users, accuracy) = re.findall(r"(\d+) users, accuracy ([\d.]+)", done.stdout)
    assert 1350 <= int(users) <= 1500 and float(accuracy) > 0.85
    assert re.search(rf"'rows': {users}, .*'evicted': [1-9]", done.stdout)


def test_nearest_words_in_a_folder(tmp_path):
    vectors = {"[PAD]": [0, 0], "cafe": [3, 4], "##s": [3, 4], "tea": [8, 6], "rock": [-1, 0]}
    (tmp_path / "vocab.txt").write_text("\n".join(vectors) + "\n")
    table = np.array(list(vectors.values()), "float32")
    save_file({"embeddings.word_embeddings.weight": table}, tmp_path / "model.safetensors")
    done = example("nearest_words", "Café", "--model", tmp_path)
    assert done.stdout == "cafe: tea (0.96), rock (-0.60)\n"
    assert "'milk' is not" in example("nearest_words", "milk", "--model", tmp_path).stderr


def test_the_examples_of_profiling_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second, third = map(run_python, snippets("docs/profiling.md"))
    assert "_backward_dot" in first and "epoch" in second and third.strip().endswith(" ms")
