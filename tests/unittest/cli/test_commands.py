"""The `widend` command."""

import re
import subprocess
import sys

import pytest

from widend import _cli, nd
from widend._cli import _demo
from widend._native import _runtime


def widend(*arguments):
    command = [sys.executable, "-m", "widend", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_no_command_gives_the_help(capsys):
    with pytest.raises(SystemExit, match="0"):
        _cli.main([])
    assert "Run a script" in capsys.readouterr().out


def test_info():
    text = widend("info")
    assert re.search(rf"^instruction set +{_runtime.current_isa()}", text, re.M)
    assert re.search(rf"^threads +{_runtime.thread_count()}", text, re.M)
    assert re.search(r"^memory +[\d.]+ GiB available", text, re.M) and "64-bit" in text


@pytest.mark.measures_memory
def test_demo_trains_a_giant_in_under_a_gibibyte():
    text = widend("demo")
    assert "5,000,000,000 x 16" in text and "Checked" in text
    assert 0 < int(re.search(r"Memory: (\d+) MiB", text)[1]) < 1024


def test_demo_notices_ids_cut_to_32_bits(monkeypatch, capsys):
    embedding = nd.Embedding
    monkeypatch.setattr(nd, "Embedding", lambda ids, *a, **k: embedding(ids % 2**32, *a, **k))
    monkeypatch.setattr(_demo, "STEPS", 2)
    assert _cli.main(["demo"]) == 1
    assert "the trained table is wrong" in capsys.readouterr().err
