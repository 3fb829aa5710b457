"""Training runs that FBGEMM's CPU build gets right. As a script, it saves FBGEMM's results."""

import itertools
import sys

import numpy as np

TABLES = [(50, 8), (7, 8), (300, 8)]
WIDER = [(50, 4), (7, 132), (300, 64)]
SHARED = {"feature_table_map": [0, 0, 1, 1, 2, 2]}
CASES = {
    f"{optimizer}-{pooling}": {"optimizer": optimizer, "pooling": pooling, "tables": WIDER}
    for optimizer, pooling in itertools.product(
        ["sgd", "adagrad", "rowwise_adagrad"], ["sum", "mean"]
    )
} | {
    "unpooled": {"pooling": "none"},
    "weighted": {"optimizer": "rowwise_adagrad", "weighted": True},
    "shared": {"optimizer": "adagrad", **SHARED},
    "clipped": {"gradient_clipping": True, "max_gradient": 0.25, "weighted": True},
    "l2": {"optimizer": "rowwise_adagrad", "weight_decay_mode": "l2", **SHARED},
    "decouple": {"optimizer": "rowwise_adagrad", "weight_decay_mode": "decouple", **SHARED},
}


def arguments(name):
    """For EmbeddingBags."""
    case = {"tables": TABLES, "optimizer": "sgd", "pooling": "sum", "learning_rate": 0.1}
    case |= {key: value for key, value in CASES[name].items() if key != "weighted"}
    return case | ({"weight_decay": 0.3} if "weight_decay_mode" in case else {})


def initial(rows, width):
    return np.random.RandomState(rows).uniform(-1, 1, (rows, width)).astype("float32")


def steps(name):
    """Yields (ids, offsets, per-sample weights or None, the output's gradient)."""
    case, rng, samples = arguments(name), np.random.RandomState(0), 16
    shapes = [case["tables"][t] for t in case.get("feature_table_map", range(3))]
    for _ in range(3):
        lengths = rng.randint(0, 9, (len(shapes), samples))
        pairs = zip(shapes, lengths, strict=True)
        ids = np.concatenate([rng.randint(0, rows, n.sum()) for (rows, _), n in pairs])
        weights = rng.randn(len(ids)).astype("float32") if "weighted" in CASES[name] else None
        pooled = (samples, sum(width for _, width in shapes))
        dy = rng.randn(*((len(ids), 8) if case["pooling"] == "none" else pooled))
        yield ids, np.append(0, lengths.cumsum()), weights, dy.astype("float32")


def _fbgemm_results():
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops

    for name in CASES:
        case = arguments(name)
        place = (ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)
        bags = ops.SplitTableBatchedEmbeddingBagsCodegen(
            [(*table, *place) for table in case.pop("tables")],
            optimizer=ops.OptimType[f"EXACT_{case.pop('optimizer').upper()}"],
            pooling_mode=ops.PoolingMode[case.pop("pooling").upper()],
            weight_decay_mode=ops.WeightDecayMode[case.pop("weight_decay_mode", "none").upper()],
            **case,
        )
        for table in bags.split_embedding_weights():
            table.copy_(torch.from_numpy(initial(*table.shape)))
        results = []
        for ids, offsets, weights, dy in steps(name):
            scales = None if weights is None else torch.tensor(weights, requires_grad=True)
            out = bags(torch.from_numpy(ids), torch.from_numpy(offsets), scales)
            out.backward(torch.from_numpy(dy))
            results += [out] if scales is None else [out, scales.grad]
        for i, result in enumerate([*results, *bags.split_embedding_weights()]):
            yield f"{name}#{i}", result.detach().numpy()
    table = torch.from_numpy(initial(300, 64))
    yield "int8", torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(table).numpy()
    yield "int4", torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(table, 4).numpy()


if __name__ == "__main__":
    np.savez(sys.argv[1], **dict(_fbgemm_results()))
