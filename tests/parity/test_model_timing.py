"""`widend opperf` times a real model beside MXNet."""

import json

from support.helpers import peer_python, shared_file
from widend._cli import main


def test_a_model_is_timed_by_layer_beside_mxnet(tmp_path):
    model, path = shared_file("params/mtcnn-det1-symbol.json"), tmp_path / "report.json"
    python = peer_python("WIDEND_MXNET_PYTHON", "mxnet")
    options = ["--shape", "data=1,3,48,48", "--runs", "2", "--output-file", str(path)]
    assert (
        main(["opperf", str(model), "--against", "mxnet", f"--python=mxnet={python}", *options])
        == 0
    )
    rows = json.loads(path.read_text())["results"]
    both = {(row["name"], row["phase"]) for row in rows if row["ms"].keys() == {"widend", "mxnet"}}
    names = (model.name, "conv1", "pool1", "conv4_2")
    assert both >= {(name, phase) for name in names for phase in ("forward", "backward")}
