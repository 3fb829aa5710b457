"""More of gluonnlp: language models, translation, attention, losses, optimizers and data."""

import gluonnlp as nlp
import mxnet as mx
import numpy as np
from common import IS_REFERENCE, both_ways, case, main, normal, trained, with_weights
from mxnet import gluon, nd

VOCAB = nlp.Vocab(nlp.data.count_tokens(list("abcdefgh")))
SIZE = len(VOCAB)


def words(*shape):
    return nd.array(np.random.randint(4, SIZE, shape))


def _language_model(name, net):
    x, y, loss = words(5, 2), words(5, 2), gluon.loss.SoftmaxCrossEntropyLoss()
    with_weights(net, name, x)
    yield from both_ways("outputs", net, x, net.begin_state(batch_size=2, func=nd.zeros))
    yield from trained(name, net, lambda: [loss(net(x)[0], y)], 0.1)


@case
def standard_rnn():
    net = nlp.model.train.StandardRNN("lstm", SIZE, 8, 8, 2, dropout=0, tie_weights=True)
    yield from _language_model("standard_rnn", net)


@case
def awd_rnn():
    rates = {"dropout": 0, "drop_h": 0, "drop_i": 0, "drop_e": 1e-9, "weight_drop": 1e-9}
    yield from _language_model("awd_rnn", nlp.model.train.AWDRNN("lstm", SIZE, 8, 6, 2, **rates))


@case
def big_rnn():
    net = nlp.model.train.BigRNN(SIZE, 4, 8, 1, 4, 3, sparse_weight=False)
    sampled = nd.array([1, 2, 3]), nd.ones(3) / 2, nd.ones((5, 2)) / 2
    inputs = words(5, 2), words(5, 2), net.begin_state(batch_size=2, func=nd.zeros), sampled
    yield from both_ways("outputs", with_weights(net, "big_rnn", *inputs), *inputs)


@case
def elmo():
    net = nlp.model.ELMoBiLM("lstmpc", 4, [[1, 4], [2, 4]], 4, SIZE, 1, "relu", 6, 4, 8, 4, 2, 3, 3)
    inputs = words(2, 3, 6), net.begin_state(nd.zeros, batch_size=2), nd.ones((2, 3))
    yield "outputs", with_weights(net, "elmo", *inputs)(*inputs)


@case
def transformer():
    parts = nlp.model.transformer.get_transformer_encoder_decoder(1, 2, units=8, hidden_size=16)
    net = nlp.model.translation.NMTModel(VOCAB, VOCAB, *parts, embed_size=8, prefix="nmt_")
    inputs = words(2, 5), words(2, 4), nd.array([5, 3]), nd.array([4, 2])
    yield from both_ways("outputs", with_weights(net, "transformer", *inputs), *inputs)

    def step(word, states):
        scores, states, _ = net.decode_step(word, states)
        return scores.log_softmax(), states

    states = net.decoder.init_state_from_encoder(
        net.encode(inputs[0], None, inputs[2])[0], inputs[2]
    )
    search = nlp.model.BeamSearchSampler(2, step, VOCAB["<eos>"], max_length=5)
    yield "beams", search(nd.full(2, VOCAB["<bos>"]), states)
    smooth = nlp.loss.LabelSmoothing(units=SIZE)
    loss = nlp.loss.MaskedSoftmaxCELoss(sparse_label=False)
    losses = lambda: [loss(net(*inputs)[0], smooth(inputs[1]), inputs[3])]  # noqa: E731
    yield from trained("transformer", net, losses, 0.01, "lamb")


class Step(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embed, self.cell = gluon.nn.Embedding(SIZE, 4), gluon.rnn.GRUCell(4)
        self.out = gluon.nn.Dense(SIZE)

    def hybrid_forward(self, F, word, states):
        output, states = self.cell(self.embed(word), states)
        return self.out(output).log_softmax(), states


@case
def samplers():
    inputs = words(2), [normal(2, 4)]
    step = with_weights(Step(), "samplers", *inputs)
    search = nlp.model.HybridBeamSearchSampler(2, 3, step, 3, max_length=4, vocab_size=SIZE)
    expected = search(*inputs)
    search.hybridize(not IS_REFERENCE)  # MXNet's graph of it fails.
    yield "beams", [expected, *(search(*inputs) for _ in range(3))]
    yield "greedy", nlp.model.SequenceSampler(2, step, 3, max_length=4, top_k=1)(*inputs)[0]


@case
def layers():
    x, mask, model = normal(2, 3, 8), nd.array(np.tril(np.ones((2, 3, 3)))), nlp.model
    dot = model.DotProductAttentionCell
    rows = {
        "dot": (dot(8, normalized=True), x, x, x, mask),
        "mlp": (model.MLPAttentionCell(4), x, x, x, mask),
        "heads": (model.MultiHeadAttentionCell(dot(), 8, 8, 8, 2), x, x, x, mask),
        "convolution": (model.ConvolutionalEncoder(8, (2, 3), (1, 2), output_size=3), x),
        "gelu": (model.GELU(), x),
        "activity": (nlp.loss.ActivationRegularizationLoss(2), x, x),
    }
    for name, (net, *inputs) in rows.items():
        if net.collect_params().keys():
            with_weights(net, name, *inputs)
        yield from both_ways(name, net, *inputs)
    yield "temporal", nlp.loss.TemporalActivationRegularizationLoss(2)(x, x)


@case
def optimizers():
    for name, dtype in (("bertadam", "float32"), ("bertadam", "float16"), ("lamb", "float32")):
        for together in (1, 4):
            params = [gluon.Parameter(f"p{i}", shape=(2, 3), dtype=dtype) for i in range(5)]
            for own in params:
                own.initialize(mx.init.Constant(normal(2, 3).astype(dtype)))
            options = {"learning_rate": 0.125, "wd": 0.1, "multi_precision": dtype == "float16"}
            optimizer = mx.optimizer.create(name, **options)
            optimizer.aggregate_num = together
            trainer = gluon.Trainer(params, optimizer)
            for _ in range(3):
                with mx.autograd.record():
                    losses = [own.data() * own.data() for own in params]
                mx.autograd.backward(losses)
                if dtype == "float32":
                    nlp.utils.clip_grad_global_norm(params, 5)
                trainer.step(2)
            yield f"{name} {dtype} {together}", [own.data() for own in params]


@case
def embeddings_and_data():
    with open("vectors.txt", "w") as file:
        file.writelines(f"{word} {i} {i % 3} 1\n" for i, word in enumerate("abcdef"))
    vocab = nlp.Vocab(nlp.data.count_tokens(list("abcdz")))
    vocab.set_embedding(nlp.embedding.TokenEmbedding.from_file("vectors.txt"))
    yield "vectors", vocab.embedding[["b", "z"]]
    analogy = nlp.embedding.evaluation.WordEmbeddingAnalogy(vocab.embedding.idx_to_vec)
    analogy.initialize()
    yield from both_ways("analogy", analogy, *(nd.array([i]) for i in (4, 5, 6)))
    subwords = nlp.vocab.create_subword_function("ByteSubwords")
    net = nlp.model.train.FasttextEmbeddingModel(vocab.token_to_idx, subwords, 3)
    net.initialize(mx.init.One())
    yield "subwords", net[["a", "zebra"]]
    rows = gluon.data.SimpleDataset([(list(range(1 + i % 4)), i) for i in range(8)])
    batchify = nlp.data.batchify
    join = batchify.Tuple(batchify.Pad(pad_val=0, ret_length=True), batchify.Stack())
    buckets = nlp.data.FixedBucketSampler([len(own) for own, _ in rows], 2, num_buckets=2)
    for kind in (gluon.data.DataLoader, nlp.data.ShardedDataLoader):
        yield (
            kind.__name__,
            list(kind(rows, batch_sampler=buckets, batchify_fn=join, num_workers=1)),
        )
    yield "bptt", list(batchify.CorpusBPTTBatchify(vocab, 3, 2)(list("abcdabcdabcdab")))


if __name__ == "__main__":
    main()
