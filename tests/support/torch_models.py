"""One model with widend's bags or with PyTorch's, for comparing training loops."""

import torch

import widend.torch

ROWS, DIM, RATE = 30, 4, 0.1


def close(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=2e-4, atol=2e-5)


def batch(seed, samples=8):
    """Ids and offsets for two features. Some bags are empty."""
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(0, 4, (2 * samples,), generator=generator)
    ids = torch.randint(0, 12, (int(lengths.sum()),), generator=generator)
    return ids, torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def our_bags(kind=widend.torch.EmbeddingBags, **settings):
    """A fixed table and a growing one."""
    tables = [(ROWS, DIM), (None if settings.get("optimizer", "adagrad") else ROWS, DIM)]
    training = (
        {"optimizer": "adagrad", "learning_rate": RATE} if "optimizer" not in settings else {}
    )
    return kind(tables, **({"seed": 1} | training | settings))


class PlainBags(torch.nn.ModuleList):
    def __init__(self, mode="sum"):
        start = our_bags().bags
        tables = [torch.from_dlpack(start.rows(t, range(ROWS))) for t in range(2)]
        make = torch.nn.EmbeddingBag.from_pretrained
        super().__init__(
            make(table, False, mode=mode, sparse=True, include_last_offset=True) for table in tables
        )

    def forward(self, ids, offsets, scales=None):
        samples, parts = len(offsets) // 2, []
        for t, bag in enumerate(self):
            own = offsets[t * samples : (t + 1) * samples + 1]
            cut = slice(own[0], own[-1])
            parts.append(bag(ids[cut], own - own[0], None if scales is None else scales[cut]))
        return torch.cat(parts, 1)


class Model(torch.nn.Module):
    def __init__(self, bags):
        super().__init__()
        torch.manual_seed(0)
        self.bags, self.head = bags, torch.nn.Linear(2 * DIM, 1)

    @property
    def is_ours(self):
        return not isinstance(self.bags, PlainBags)

    def forward(self, *inputs):
        return (self.head(self.bags(*inputs)).float() - 1).square().mean()

    def tables(self):
        if not self.is_ours:
            return [bag.weight.detach() for bag in self.bags]
        return [torch.from_dlpack(self.bags.bags.rows(t, range(ROWS))) for t in range(2)]

    def optimizers(self, **options):
        """Of the head and of the tables. Ours gives the first all parameters, as programs do."""
        if not self.is_ours:
            sparse = torch.optim.Adagrad(self.bags.parameters(), RATE, eps=1e-8)
            return torch.optim.AdamW(self.head.parameters(), 0.01), sparse
        return torch.optim.AdamW(self.parameters(), 0.01), widend.torch.Optimizer(self, **options)


def step(optimizers):
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def same_weights(ours, plain):
    close(ours.tables(), plain.tables())
    close(ours.head.weight, plain.head.weight)


def clip_plainly(model, max_norm, order=2.0):
    """PyTorch's own clipping does not take sparse gradients."""
    parameters = [p for p in model.parameters() if p.grad is not None]
    norm = torch.nn.utils.get_total_norm([p.grad.to_dense() for p in parameters], order)
    for p in parameters:
        p.grad.mul_((max_norm / (norm + 1e-6)).clamp(max=1))
    return norm
