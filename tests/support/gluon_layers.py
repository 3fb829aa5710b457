"""Gluon's layers, losses and networks, described and run by widend or, as a script, by MXNet."""

import json
import os
import sys
import warnings

import numpy as np

# The code that makes each layer, and its input's shape.
LAYERS = {
    "nn.Dense(3, 'relu')": (2, 3, 2),
    "nn.Dense(3, use_bias=False, in_units=2, flatten=False)": (2, 3, 2),
    "nn.Dropout(0)": (2, 3),
    "nn.BatchNorm()": (4, 3, 2),
    "nn.BatchNorm(-1, 0.5, center=False, in_channels=2)": (4, 3, 2),
    "nn.BatchNormReLU(use_global_stats=True)": (4, 3, 2, 2),
    "nn.InstanceNorm()": (2, 3, 4),
    "nn.InstanceNorm(axis=2, scale=True)": (2, 4, 3),
    "nn.LayerNorm(center=False)": (2, 5),
    "nn.GroupNorm(2)": (2, 4, 3),
    "nn.Flatten()": (2, 3, 2),
    "nn.HybridLambda('tanh')": (2, 3),
    "nn.Activation('softsign')": (2, 3),
    "nn.LeakyReLU(0.1)": (2, 3),
    "nn.PReLU(in_channels=3)": (2, 3),
    "nn.ELU(2.0)": (2, 3),
    "nn.SELU()": (2, 3),
    "nn.GELU()": (2, 3),
    "nn.Swish(2.0)": (2, 3),
    "nn.Conv1D(4, 3, activation='tanh')": (2, 2, 5),
    "nn.Conv2D(4, 3, 2, 1, 2, 2, use_bias=False, in_channels=6)": (2, 6, 5, 6),
    "nn.Conv3D(2, (1, 2, 3))": (1, 2, 3, 3, 3),
    "nn.Conv1DTranspose(4, 3)": (2, 2, 5),
    "nn.Conv2DTranspose(4, 3, 2, 1, 1, groups=2, in_channels=6)": (2, 6, 3, 2),
    "nn.MaxPool1D(3, 2, 1, 'NCW', True)": (2, 2, 6),
    "nn.MaxPool2D(layout='NHWC')": (2, 4, 4, 3),
    "nn.MaxPool3D(2, 1, 0, True)": (1, 2, 3, 3, 3),
    "nn.AvgPool1D(3, 1, 1, count_include_pad=False)": (2, 2, 5),
    "nn.AvgPool2D(2, None, 0, True)": (2, 2, 4, 6),
    "nn.AvgPool3D()": (1, 2, 2, 4, 4),
    "nn.GlobalMaxPool1D()": (2, 2, 5),
    "nn.GlobalAvgPool2D('NHWC')": (2, 3, 4, 2),
    "nn.GlobalAvgPool3D()": (1, 2, 2, 3, 2),
    "nn.ReflectionPad2D(2)": (1, 2, 3, 4),
    "contrib.nn.SyncBatchNorm(num_devices=1)": (4, 3, 2, 2),
    "contrib.nn.PixelShuffle1D(2)": (2, 4, 3),
    "contrib.nn.PixelShuffle2D((2, 3))": (1, 12, 2, 3),
    "contrib.nn.PixelShuffle3D((2, 3, 4))": (1, 48, 2, 1, 3),
    "contrib.cnn.DeformableConvolution(4, 3, activation='relu')": (1, 2, 5, 5),
    "contrib.cnn.ModulatedDeformableConvolution(4, 2, num_deformable_group=2)": (1, 2, 4, 4),
}
# The code that makes each loss, and the names of its inputs in `loss_inputs`.
LOSSES = [
    ("L2Loss(3)", "pred other column"),
    ("L1Loss(batch_axis=1)", "pred other"),
    ("HuberLoss(0.5)", "pred other column"),
    ("SigmoidBCELoss()", "pred share column row"),
    ("SigmoidBCELoss(True, 2)", "rate share column row"),
    ("LogisticLoss()", "pred signs"),
    ("LogisticLoss(label_format='binary')", "pred share column"),
    ("SoftmaxCELoss()", "pred classes"),
    ("SoftmaxCELoss(weight=2, from_logits=True)", "pred classes column"),
    ("SoftmaxCELoss(sparse_label=False)", "pred share rate"),
    ("KLDivLoss()", "pred share column"),
    ("KLDivLoss(False, 0)", "pred share"),
    ("HingeLoss(2)", "pred signs column"),
    ("SquaredHingeLoss()", "pred signs"),
    ("TripletLoss(2, 3)", "pred other share"),
    ("PoissonNLLLoss()", "pred counts column"),
    ("PoissonNLLLoss(from_logits=False)", "rate counts"),
    ("CosineEmbeddingLoss(margin=-0.5)", "pred other pairs column"),
    ("CTCLoss(weight=2)", "steps text"),
    ("CTCLoss()", "steps text durations lengths"),
    ("SDMLLoss()", "pred other"),
]
SMALL_NETWORKS = {
    "vision.ResNetV1(vision.BottleneckV1, [2, 1], [4, 8, 16], 3)": (2, 3, 16, 16),
    "vision.ResNetV2(vision.BasicBlockV2, [2, 1], [4, 4, 8], 3, True)": (2, 3, 8, 8),
    "vision.DenseNet(4, 2, [2, 1], classes=3)": (1, 3, 56, 56),
    "vision.MobileNetV2(0.125, 3)": (1, 3, 32, 32),
}
QUICK_MODELS = ["alexnet", "inceptionv3", "mobilenet0.25", "squeezenet1.1", "vgg11_bn"]


def make(mx, code):
    gluon = mx.gluon
    names = {"nn": gluon.nn, "contrib": gluon.contrib, "vision": gluon.model_zoo.vision}
    with mx.name.NameManager():
        return eval(code, vars(gluon.loss) | names)


def draw(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype("float32")


def loss_inputs(mx, names):
    pred, other, more = draw(3, 4, 3)
    values = {
        "pred": pred * 3,
        "other": other,
        "share": abs(other),
        "rate": abs(more),
        "signs": np.sign(other),
        "counts": np.ceil(abs(other) * 4),
        "column": [[1], [0], [2], [0.5]],
        "row": [[1, 2, 3]],
        "classes": [2, 0, 1, 2],
        "pairs": [1, -1, -1, 1],
        "steps": draw(2, 5, 4),
        "text": [[1, 0, -1], [2, 1, 1]],
        "durations": [4, 5],
        "lengths": [2, 1],
    }
    return [mx.nd.array(values[name]) for name in names.split()]


def filled(mx, block, x):
    block.initialize("zeros")
    block(x)
    for name, own in block.collect_params().items():
        values = draw(*own.shape)
        own.set_data(mx.nd.array(values / 2 + 1 if name.endswith(("var", "gamma")) else values / 2))
    return block


def run(mx, block, inputs):
    """The output in training, and the gradients of the first input and of the parameters."""
    inputs[0].attach_grad()
    with mx.autograd.record():
        out = block(*inputs)
    out.backward(mx.nd.array(draw(*out.shape)))
    trained = [own.grad() for own in block.collect_params().values() if own.grad_req != "null"]
    return [x.asnumpy() for x in (out, inputs[0].grad, *trained)]


def description(mx, block, shape):
    graph = block(mx.sym.var("data"))
    shapes = graph.infer_shape(data=shape)
    nodes = json.loads(graph.tojson())["nodes"]
    return {
        "repr": repr(block),
        "paths": [*block._collect_params_with_prefix()],
        "parameters": [
            [own.name, own.shape, own.grad_req, own.init and mx.init.create(own.init).dumps()]
            for own in block.collect_params().values()
        ],
        "nodes": [[x["op"], x["name"], [i[:2] for i in x["inputs"]]] for x in nodes],
        "shapes": shapes,
        "settings": getattr(block, "_kwargs", None),
    }


def describe_model(mx, name):
    size = 299 if name == "inceptionv3" else 224
    return description(mx, make(mx, f"vision.get_model({name!r})"), (1, 3, size, size))


def layer_results(mx, code):
    block, x = make(mx, code), mx.nd.array(draw(*(LAYERS | SMALL_NETWORKS)[code]))
    described = description(mx, block, x.shape)
    if "Modulated" in code:  # MXNet runs it only on a GPU.
        return described, []
    filled(mx, block, x)
    trains = code in LAYERS and "SELU" not in code  # MXNet's gradient of SELU is wrong.
    return described, [block(x).asnumpy(), *(run(mx, block, [x]) if trains else ())]


def loss_results(mx, code, names):
    loss = make(mx, code)
    return repr(loss), run(mx, loss, loss_inputs(mx, names))


def imported_results(mx, path, inputs):
    """What an exported block gives, or None if it refuses."""
    names = [f"data{i}" for i in range(len(inputs))]
    block = mx.gluon.SymbolBlock.imports(f"{path}-symbol.json", names)
    try:
        return run(mx, block, [*map(mx.nd.array, inputs)])
    except mx.base.MXNetError:
        return None


if __name__ == "__main__":
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
    os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
    import mxnet

    warnings.simplefilter("ignore")
    with open(f"{sys.argv[1]}.json") as file:
        calls = json.load(file)
    found = {key: globals()[name](mxnet, *args) for key, (name, *args) in calls.items()}
    np.savez(sys.argv[1], found=json.dumps(found, default=np.ndarray.tolist))
