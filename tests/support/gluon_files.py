"""A network's names and files, on either library. MXNet reads what it finds, and writes its own."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

X = np.linspace(-1, 1, 24, dtype="float32").reshape(2, 3, 4)
WAYS = ["parameters", "deduplicated", "params", "whole", "export", "export into a block"]


def network(mx):
    gluon, nn = mx.gluon, mx.gluon.nn

    class Net(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.shift = self.params.get_constant("shift", [[1, 2]])
                self.scale = self.params.get("scale", shape=(1, 2), lr_mult=2)
                self.body = nn.HybridSequential(prefix="")
                with self.body.name_scope():
                    self.body.add(nn.Conv1D(2, 2), nn.BatchNorm(), nn.Dense(2, prefix="own_"))
                self.first = nn.Dense(2)
                self.second = nn.Dense(2, params=self.first.params)
                data = mx.sym.var("data")
                inner = mx.sym.FullyConnected(data, num_hidden=2, name="inner")
                self.inner = gluon.SymbolBlock(mx.sym.BatchNorm(inner, name="norm"), data)

        def hybrid_forward(self, F, x, scale, shift):
            y = self.inner(self.second(self.first(self.body(x))))
            return F.broadcast_add(F.broadcast_mul(y, scale), shift)

    with mx.name.NameManager():
        return Net()


def write(mx, folder):
    net, x = network(mx), mx.nd.array(X)
    net.initialize()
    net(x)
    for own in net.collect_params().values():
        own.set_data(mx.nd.random.uniform(0.2, 1, own.shape))
    net.hybridize()
    np.save(folder / "expected.npy", net(x).asnumpy())
    net.save_parameters(f"{folder}/parameters")
    net.save_parameters(f"{folder}/deduplicated", deduplicate=True)
    net.save_params(f"{folder}/params")
    net.body.save(f"{folder}/whole")  # MXNet cannot load a SymbolBlock in this way.
    net.export(f"{folder}/net")
    nodes = json.loads((folder / "net-symbol.json").read_text())["nodes"]
    names = {
        "parameters": [(k, own.shape, own.grad_req) for k, own in net.collect_params().items()],
        "nodes": [(node["op"], node["name"]) for node in nodes],
        "keys": [
            list(mx.nd.load(f"{folder}/{x}")) for x in ("parameters", "deduplicated", "params")
        ],
        "exported": sorted(mx.nd.load(f"{folder}/net-0000.params")),
    }
    (folder / "names.json").write_text(json.dumps(names))


def read(mx, folder, way):
    net, exported = network(mx), f"{folder}/net-0000.params"
    if way == "export":
        net = mx.gluon.SymbolBlock.imports(f"{folder}/net-symbol.json", "data", exported)
    elif way == "export into a block":
        net.collect_params().load(exported)
    elif way == "whole":
        net.load_parameters(f"{folder}/parameters")
        net.body.initialize(force_reinit=True)
        net.body.load(f"{folder}/whole")
    else:
        net.load_parameters(f"{folder}/{way}")
    return net(mx.nd.array(X)).asnumpy()


if __name__ == "__main__":
    import mxnet

    warnings.simplefilter("ignore")
    root = Path(sys.argv[1]).parent
    write(mxnet, root / "theirs")
    np.savez(sys.argv[1], **{way: read(mxnet, root / "ours", way) for way in WAYS})
