"""d2lzh's helpers, on made-up data."""

import contextlib
import io
import re

import d2lzh as d2l
import mxnet as mx
import numpy as np
from common import case, main, normal, with_weights
from mxnet import gluon, nd


def printed(function, *args):
    """The numbers that it prints, less times."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        function(*args)
    return np.array(re.findall(r"(?:loss:?|acc|perplexity) ([\d.]+)", out.getvalue()), float)


@case
def training_loops():
    x, labels = normal(8, 1, 8, 8), np.random.randint(0, 3, 8).astype("int32")
    data = gluon.data.DataLoader(gluon.data.ArrayDataset(x, labels), 4)
    net = gluon.nn.Sequential()
    net.add(d2l.Residual(4, use_1x1conv=True), gluon.nn.GlobalAvgPool2D(), gluon.nn.Dense(3))
    with_weights(net, "training_loops", x)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    yield "ch3", printed(d2l.train_ch3, net, data, data, loss, 2, 4, None, None, trainer)
    yield "ch5", printed(d2l.train_ch5, net, data, data, 4, trainer, d2l.try_gpu(), 2)
    yield "train", printed(d2l.train, data, data, net, loss, trainer, d2l.try_all_gpus(), 2)
    yield "corr2d", d2l.corr2d(normal(4, 4), normal(2, 2))


@case
def regression():
    x = normal(100, 2)
    y = nd.dot(x, nd.array([2, -3]))
    yield "batches", list(d2l.data_iter(40, x, y))
    descend = lambda params, states, options: d2l.sgd(params, 0.3, 1)  # noqa: E731
    assert printed(d2l.train_ch7, descend, None, {}, x, y, 10, 4) < 1e-3
    assert printed(d2l.train_gluon_ch7, "sgd", {"learning_rate": 0.3}, x, y, 10, 4) < 1e-3


@case
def character_models():
    chars, ids, ctx = list("abcd"), [0, 1, 2, 3] * 30, mx.cpu()
    corpus = 4, ctx, ids, chars, {char: i for i, char in enumerate(chars)}
    options = 3, 5, 1.0, 1.0, 2, 1, 4, ["ab"]

    def get_params():
        params = [normal(4, 8), normal(8, 8) / 8, normal(8, 4)]
        for own in params:
            own.attach_grad()
        return params

    def rnn(inputs, state, params):
        outputs = []
        for x in inputs:
            state = (nd.tanh(nd.dot(x, params[0]) + nd.dot(state[0], params[1])),)
            outputs.append(nd.dot(state[0], params[2]))
        return outputs, state

    start = lambda batch, units, ctx: (nd.zeros((batch, units)),)  # noqa: E731
    for is_random in (False, True):
        arguments = rnn, get_params, start, 8, *corpus, is_random, *options
        yield f"by hand {is_random}", printed(d2l.train_and_predict_rnn, *arguments)
    model = d2l.RNNModel(gluon.rnn.GRU(8), 4)
    printed(d2l.train_and_predict_rnn_gluon, model, 8, *corpus, 15, *options[1:])
    yield "learned", d2l.predict_rnn_gluon("ab", 6, model, 4, ctx, *corpus[3:])


@case
def reviews():
    data = [["A good film", 1], ["a bad film indeed", 0]] * 5
    vocab = d2l.get_vocab_imdb(data)
    yield "vocabulary", vocab.idx_to_token
    features, labels = d2l.preprocess_imdb(data, vocab)
    yield "features", (features, labels)
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Embedding(len(vocab), 3), gluon.nn.Dense(2))
    with_weights(net, "reviews", features[:, :2])
    yield "sentiment", d2l.predict_sentiment(net, vocab, ["good", "film"])


@case
def boxes_and_masks():
    anchors = nd.contrib.MultiBoxPrior(nd.zeros((1, 3, 2, 2)), sizes=[0.7, 0.4], ratios=[1, 2])
    image = nd.array(np.array(d2l.VOC_COLORMAP)[np.random.randint(0, 21, (9, 9))], dtype="uint8")
    axes = d2l.show_images([image] * 4, 2, 2)[0][0]
    d2l.show_bboxes(axes, anchors[0] * 9, ["first"])
    yield "boxes", np.array([own.get_bbox().get_points() for own in axes.patches])
    table = nd.zeros(256**3)
    for i, (red, green, blue) in enumerate(d2l.VOC_COLORMAP):
        table[(red * 256 + green) * 256 + blue] = i
    yield "labels", d2l.voc_label_indices(d2l.voc_rand_crop(image, image, 4, 5)[1], table)


if __name__ == "__main__":
    main()
