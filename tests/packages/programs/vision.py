"""More of gluoncv: other kinds of model, its utilities, loaders, losses and metrics."""

import gluoncv
import mxnet as mx
import numpy as np
from common import LIBRARY, both_ways, case, main, normal, with_weights
from gluoncv.data.transforms import presets
from gluoncv.model_zoo import get_model
from models import BOXES, photo, rcnn_parts
from mxnet import gluon, nd

BARE = {"pretrained_base": False}
SAMPLES = {
    "center_net_resnet18_v1b_voc": ((1, 3, 64, 64), BARE),
    "center_net_resnet18_v1b_dcnv2_voc": ((1, 3, 64, 64), BARE),
    "simple_pose_resnet18_v1b": ((1, 3, 64, 64), BARE),
    "mobile_pose_mobilenetv3_small": ((1, 3, 64, 64), BARE),
    "resnet18_v1b_0.89": ((1, 3, 64, 64), {}),
    "resnest14": ((1, 3, 64, 64), {}),
    "cifar_resnet20_v2": ((2, 3, 32, 32), {}),
    "hrnet_w18_small_v1_c": ((1, 3, 64, 64), {}),
    "fastscnn_citys": ((1, 3, 64, 64), {"height": 64, "width": 64}),
}


@case
def zoo_samples():
    for name, (shape, options) in SAMPLES.items():
        x = normal(*shape)
        yield from both_ways(name, with_weights(get_model(name, **options), name, x), x)


@case
def mask_rcnn():
    x = normal(1, 3, 96, 128)
    net = gluoncv.model_zoo.MaskRCNN(**rcnn_parts(), mask_channels=8, rcnn_max_dets=4)
    yield from both_ways("outputs", with_weights(net, "mask_rcnn", x, gain=0.8), x)


def _fewer_classes(name):
    x = normal(1, 3, 128, 128)
    net = with_weights(get_model(name, **BARE), name, x, gain=1.3)
    net.set_nms(post_nms=5)
    net.hybridize()
    yield f"{name} before", [net(x) for _ in range(3)]
    net.reset_class(["dog", "person"], reuse_weights=["dog", "person"])
    yield from both_ways(name, net, x)
    net.hybridize(False)  # MXNet cannot copy a block that has a graph.
    gluoncv.utils.export_block(f"{name}-{LIBRARY}", net, (128, 128, 3))
    files = f"{name}-{LIBRARY}-symbol.json", "data", f"{name}-{LIBRARY}-0000.params"
    yield f"{name} exported", gluon.SymbolBlock.imports(*files)(normal(1, 128, 128, 3) * 50 + 120)


@case
def reset_class_and_export_block():
    yield from _fewer_classes("ssd_300_mobilenet0.25_voc")
    yield from _fewer_classes("yolo3_mobilenet0.25_voc")


@case
def batch_norm_tools():
    x = normal(4, 3, 32, 32)
    net = with_weights(get_model("cifar_resnet20_v1"), "batch_norm_tools", x)
    net.hybridize()
    gluoncv.utils.freeze_bn(net)
    gluoncv.utils.set_lr_mult(net, ".*dense", 0.5)
    with mx.autograd.record():
        yield "frozen", net(x)
    parallel = gluoncv.utils.parallel.DataParallelModel(net, [mx.cpu()])
    yield "parallel", parallel(x)


@case
def loaders():
    dataset = gluon.data.SimpleDataset([(photo().asnumpy(), BOXES[: 1 + i % 2]) for i in range(4)])
    dataset = dataset.transform_first(nd.array)
    batchify = gluoncv.data.batchify
    join = batchify.Tuple(batchify.Stack(), batchify.Pad(pad_val=-1))
    resize = presets.yolo.YOLO3DefaultValTransform(32, 32)
    for workers in (0, 1):
        options = {"batch_size": 2, "batchify_fn": join, "num_workers": workers}
        yield f"plain {workers}", list(gluon.data.DataLoader(dataset.transform(resize), **options))
        loader = gluoncv.data.RandomTransformDataLoader([resize], dataset, **options)
        yield f"random transform {workers}", list(loader)


@case
def losses_and_metrics():
    scores, labels = normal(2, 3, 4, 4), nd.array(np.random.randint(0, 3, (2, 4, 4)))
    yield from both_ways("focal", gluoncv.loss.FocalLoss(num_class=4), scores[:, 0], labels[:, 0])
    yield from both_ways("heatmap", gluoncv.loss.HeatmapFocalLoss(), scores, scores > 1)
    metric = gluoncv.utils.metrics.SegmentationMetric(3)
    metric.update(labels, scores)
    yield "segmentation", metric.get()
    metric, boxes = gluoncv.utils.metrics.VOC07MApMetric(), nd.array(BOXES[None])
    ids, corners = boxes[:, :, 4], boxes[:, :, :4]
    metric.update(corners + 3, ids, nd.array([[0.9, 0.8]]), corners, ids)
    yield "detection", metric.get()
    schedule = gluoncv.utils.LRScheduler("cosine", base_lr=0.1, niters=5)
    yield "rate", mx.optimizer.SGD(lr_scheduler=schedule, begin_num_update=2).learning_rate


if __name__ == "__main__":
    main()
