"""Six well-known models: their outputs, their exported files and their first steps of training."""

import gluoncv
import gluonnlp
import numpy as np
from common import IS_REFERENCE, both_ways, case, exported, main, normal, trained, with_weights
from gluoncv.data.transforms import presets
from gluoncv.model_zoo import get_model
from gluoncv.model_zoo.rcnn.faster_rcnn.data_parallel import ForwardBackwardTask
from mxnet import autograd, cpu, gluon, nd, sym

BOXES = np.array([[10, 14, 70, 60, 1], [44, 30, 110, 90, 0]], "float32")
CLASSES = "cat", "dog", "eel"


def photo():
    return nd.array(np.random.randint(0, 256, (96, 120, 3)), dtype="uint8")


def batch_of(transform, count=2):
    samples = [transform(photo(), BOXES) for _ in range(count)]
    stack, pad = gluoncv.data.batchify.Stack(), gluoncv.data.batchify.Pad(pad_val=-1)
    columns = zip(*samples, strict=True)
    return [(pad if own[0].shape[-1:] == (4,) else stack)(own).copyto(cpu()) for own in columns]


def served(name, net, *inputs, graphs=None):
    yield from both_ways("outputs", net, *inputs)
    for block in () if IS_REFERENCE else graphs or [net]:
        assert any(own.graph for own in block._graphs.entries.values())
    yield from exported(name, net, *inputs)
    net.hybridize(False)  # MXNet's graph would keep the mode of inference.


@case
def resnet():
    x, labels = normal(4, 3, 64, 64), nd.array([1, 0, 7, 3])
    net = with_weights(get_model("resnet18_v1b", classes=10), "resnet", x)
    yield from served("resnet", net, x)
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    yield from trained("resnet", net, lambda: [loss(net(x), labels)], 1e-3)


@case
def ssd():
    x = normal(1, 3, 128, 128)
    net = get_model("ssd_300_mobilenet0.25_custom", classes=CLASSES, pretrained_base=False)
    with_weights(net, "ssd", x, gain=1.3).set_nms(post_nms=10)
    yield from served("ssd", net, x)
    with autograd.train_mode():
        anchors = net(x)[2]
    images, *targets = batch = batch_of(presets.ssd.SSDDefaultTrainTransform(128, 128, anchors), 4)
    yield "batch", batch
    loss = gluoncv.loss.SSDMultiBoxLoss()
    yield from trained("ssd", net, lambda: loss(*net(images)[:2], *targets)[0], 1e-4)


@case
def yolo():
    x = normal(1, 3, 96, 96)
    net = get_model("yolo3_mobilenet0.25_custom", classes=CLASSES, pretrained_base=False)
    with_weights(net, "yolo", x, gain=1.3).set_nms(post_nms=10)
    yield from served("yolo", net, x)
    images, *targets, boxes = batch = batch_of(presets.yolo.YOLO3DefaultTrainTransform(96, 96, net))
    yield "batch", batch
    # On these images, with their flat borders, MXNet's float32 batch statistics lose three digits.
    gluoncv.utils.freeze_bn(net)
    yield from trained("yolo", net, lambda: net(images, boxes, *targets), 1e-5)


def rcnn_parts():
    """Those in the zoo have ResNet-50, and hundreds of proposals."""
    base = get_model("resnet18_v1b", use_global_stats=True)
    features, top = gluon.nn.HybridSequential(), gluon.nn.HybridSequential()
    features.add(base.conv1, base.bn1, base.relu, base.maxpool, base.layer1, base.layer2)
    features.add(base.layer3)
    top.add(base.layer4)
    return {
        **{"features": features, "top_features": top, "classes": CLASSES, "roi_size": (4, 4)},
        **{"rpn_channel": 32, "scales": (2, 4), "alloc_size": (16, 16), "clip": 4.14},
        **{"rpn_train_post_nms": 14, "rpn_test_post_nms": 8, "num_sample": 16, "pos_ratio": 0.5},
    }


@case
def faster_rcnn():
    x = normal(1, 3, 96, 128)
    net = with_weights(gluoncv.model_zoo.FasterRCNN(**rcnn_parts()), "faster_rcnn", x, gain=0.8)
    # Its own code asks whether a result is a list, which a symbol never is, so that stays Python.
    yield from served("faster_rcnn", net, x, graphs=[net.features, net.top_features])
    transform = presets.rcnn.FasterRCNNDefaultTrainTransform(96, 128, net, ashape=16)
    image, boxes, *targets = sample = transform(photo(), BOXES)
    yield "batch", sample
    image, boxes = image.expand_dims(0), nd.array(boxes[None])
    shapes = (1, -1), (1, -1, 4), (1, -1, 4)
    targets = [nd.array(own).reshape(*shape) for (own,), shape in zip(targets, shapes, strict=True)]
    kinds = gluon.loss.SigmoidBinaryCrossEntropyLoss, gluon.loss.HuberLoss
    losses = [kind() for kind in (*kinds, gluon.loss.SoftmaxCrossEntropyLoss, kinds[1])]
    task = ForwardBackwardTask(net, None, *losses, mix_ratio=1.0, amp_enabled=False)
    for F in (nd, sym):  # The sampler shuffles its candidates, and the libraries' draws differ.
        F.random.uniform = lambda low, high, shape, F=F: F.arange(shape[0])
    for way in ("imperative", "hybridized"):
        net.load_parameters("faster_rcnn.params", allow_missing=True)  # The targets' constants.
        net.hybridize(way == "hybridized")
        trainer, totals = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-3}), []
        for step in range(4):
            losses = task.forward_backward([image, boxes, *targets])[:4]
            totals.append(nd.add_n(*losses).asscalar())
            if step == 0:
                yield f"losses, {way}", losses
                found = sorted(net._collect_params_with_prefix().items())
                norms = [own.grad().norm() for _, own in found if own.grad_req != "null"]
                yield f"gradients' norms, {way}", nd.concat(*norms, dim=0)
            trainer.step(1, ignore_stale_grad=True)
        assert totals[-1] < totals[0], totals


def without_dropout(block):
    if isinstance(block, gluon.nn.Dropout):
        block._rate = 0


@case
def deeplab():
    x, labels = normal(3, 3, 48, 48), nd.array(np.random.randint(-1, 21, (3, 48, 48)))
    net = get_model("deeplab_resnet50_ade", pretrained_base=False, crop_size=48)
    with_weights(net, "deeplab", x, gain=0.8).apply(without_dropout)
    yield from served("deeplab", net, x)
    loss = gluoncv.loss.MixSoftmaxCrossEntropyLoss(aux=True)
    yield from trained("deeplab", net, lambda: [loss(*net(x), labels)], 1e-4)


@case
def bert():
    text = ["the cats sat on the mat", "dogs bark"], ["a dog sat", "the cat barks on a mat"]
    pieces = ["the", "cat", "##s", "sat", "on", "mat", "dog", "bark", "a"]
    vocab = gluonnlp.vocab.BERTVocab(gluonnlp.data.count_tokens(pieces))
    transform = gluonnlp.data.BERTSentenceTransform(gluonnlp.data.BERTTokenizer(vocab), 16)
    words, lengths, segments = map(nd.array, zip(*map(transform, text), strict=True))
    inputs = words, segments, lengths, nd.array([[1, 4], [2, 6]])
    sizes = {"num_layers": 2, "units": 32, "embed_size": 32, "hidden_size": 64, "num_heads": 4}
    options = {"vocab": vocab, "pretrained": False, "hparam_allow_override": True, "dropout": 0}
    net, _ = gluonnlp.model.get_model("bert_12_768_12", **options, **sizes)
    yield from served("bert", with_weights(net, "bert", *inputs), *inputs)
    loss, labels = gluon.loss.SoftmaxCrossEntropyLoss(), (nd.array([0, 1]), inputs[3] + 4)
    yield from trained("bert", net, lambda: map(loss, net(*inputs)[2:], labels), 1e-3, "bertadam")


if __name__ == "__main__":
    main()
