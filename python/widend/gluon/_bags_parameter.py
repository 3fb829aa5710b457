"""The tables of fused embedding bags, as one parameter of a network."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from widend import _arguments, _dtypes, autograd, nd
from widend._errors import MXTypeError, MXValueError
from widend._native import _bags
from widend._registry import OPS
from widend.context import Context, cpu
from widend.embedding import EmbeddingBags, _nested
from widend.embedding._config import Config
from widend.embedding._embedding_bags import _unpickled
from widend.embedding._inputs import as_batch, for_tables_on
from widend.embedding._tables import draw_seed
from widend.gluon._parameter import Contexts, Parameter, context_list
from widend.nd import NDArray

_CALLS = (2**62, 1)


class _Lookup(autograd.Function):
    def __init__(self, owner: "BagsParameter", indices: Any, offsets: Any, weights: Any) -> None:
        self.owner, self.batch, self.call = owner, (indices, offsets, weights), _bags.Call()

    def forward(self, anchor: NDArray, *weights: NDArray) -> NDArray:  # type: ignore[override]
        self.device = anchor.context
        self.weights = [(own.context, own.dtype) for own in weights if own._is_tracked]
        self.is_trained, self.has_weights = anchor._is_tracked, bool(weights)
        bags, batch, self.batch = self.owner.bags(), self.batch, (None, None, None)
        with contextlib.ExitStack() as stack:
            inputs = (for_tables_on(bags._ctx, own) for own in batch)
            own = as_batch(stack, "EmbeddingBags", bags._ctx, *inputs)
            call = self.call if self.is_trained or self.weights else None
            return bags._native.forward(*own, call).as_in_context(self.device)

    def backward(self, dy: NDArray) -> list[NDArray | None]:  # type: ignore[override]
        dy = dy.copyto(self.owner.bags()._ctx)
        gradients: list[NDArray | None] = [None] * (1 + self.has_weights)
        for ctx, dtype in self.weights:
            gradient = self.call.weights_gradient(dy).astype(dtype, copy=False)
            gradients[1] = gradient.as_in_context(ctx)
        if self.is_trained:
            number = nd.full(1, self.owner._hold(self.call, dy), self.device, "int64")
            gradients[0] = OPS["_row_sparse_array"](nd.ones((1, 1), self.device), number, _CALLS)
        return gradients


class BagsParameter(Parameter):
    """There is one set of tables for all its devices, on the first.

    The gradient is a list of calls, each with the gradient of its result. In place of a copy, each
    device has an anchor: an empty row_sparse leaf, to which backward gives a row with the call's
    number. So the rows of the anchors' gradients name the calls that count, whatever `grad_req` is,
    and through `zero_grad`, `autograd.grad` and refused backward passes.
    """

    _is_fused = True

    def __init__(self, name: str, config: Config, has_seed: bool, own_rate: bool) -> None:
        self._config, self._has_seed, self._own_rate = config, has_seed, own_rate
        self._bags: EmbeddingBags | None = None
        self._held: dict[int, tuple[_bags.Call, NDArray]] = {}
        self._calls = 0
        elements = sum((rows or 0) * width for rows, width in config.tables)
        super().__init__(name, shape=elements, dtype=config.dtype, grad_stype="row_sparse")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_held": {}, "_data": None, "_grad": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._bags and self._ctx_list:
            self._place(self._ctx_list)

    def bags(self) -> EmbeddingBags:
        self._check_and_get(self._data, list)
        assert self._bags is not None
        return self._bags

    def _place(self, contexts: Sequence[Context]) -> None:
        self._held = {}
        self._adopt([nd.zeros(_CALLS, ctx, stype="row_sparse") for ctx in contexts])

    def _replace(self, config: Config, native: _bags.Bags, contexts: Sequence[Context]) -> None:
        """The user may hold the bags, so they stay the same object."""
        bags = self._bags or object.__new__(EmbeddingBags)
        self._bags = bags._init_from(config, native, contexts[0])
        self._place(contexts)

    def _settings(self) -> Config:
        if self._bags is None:
            return self._config
        settings = self._config.settings | {"learning_rate": self._bags.learning_rate}
        return dataclasses.replace(self._config, settings=settings)

    # ---- Giving it values ----

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        default_init: Any = None,
        force_reinit: bool = False,
    ) -> None:
        """The tables have an `init` of their own, so the network's does not apply."""
        if self._data and not force_reinit:
            return super().initialize()
        if init is not None:
            raise MXValueError(f"{self._label} takes its `init` from its EmbeddingBags")
        contexts, config = context_list(ctx), self._settings()
        if not self._has_seed:
            config = dataclasses.replace(config, seed=draw_seed(config, contexts[0]))
        return self._replace(config, config.create(contexts[0]), contexts)

    def _saved(self, stack: contextlib.ExitStack) -> Any:
        return stack.enter_context(_nested.as_bytes(self.bags()))

    def _opened(self, data: NDArray) -> _nested.Saved:
        return _nested.Saved(f"what was saved for {self._label}", data, self._settings())

    def _check_load(self, data: NDArray, ctx: Contexts, *_: Any, **__: Any) -> None:
        self._opened(data).reader.verify()
        self._check_contexts(ctx)

    def _load_init(self, data: NDArray, ctx: Contexts, *_: Any, **__: Any) -> None:
        contexts, saved = self._ctx_list or context_list(ctx or cpu()), self._opened(data)
        self._replace(saved.config, saved.load(contexts[0]), contexts)

    def reset_ctx(self, ctx: Contexts) -> None:
        contexts, bags = context_list(ctx), self.bags()
        if contexts[0] == bags._ctx:
            return self._place(contexts)
        with bags._as_pieces() as (header, pieces):
            moved = _unpickled(EmbeddingBags, header, pieces, contexts[0])
        return self._replace(moved._config, moved._native, contexts)

    def cast(self, dtype: Any) -> None:
        """The tables keep their dtype. Their block converts its results instead."""
        self._dtype = _dtypes.NAMES[_arguments.dtype(dtype)]

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise MXTypeError(
            f"{self._label} is the tables of EmbeddingBags, and neither it nor its gradient is an "
            "array; use the block's `bags`, which can also clip gradients"
        )

    data = list_data = row_sparse_data = list_row_sparse_data = _refuse
    grad = list_grad = set_data = var = _merged_copies = _refuse

    # ---- Training ----

    def lookup(self, indices: Any, offsets: Any, weights: Any) -> NDArray:
        ctx = indices.context if isinstance(indices, NDArray) else self.list_ctx()[0]
        anchor = self._check_and_get(self._data, ctx)
        if self._held and autograd.is_recording():
            self._counted()
        result: NDArray = _Lookup(self, indices, offsets, weights)(
            anchor, *[weights] * isinstance(weights, NDArray)
        )
        is_cast = self._dtype != self._config.dtype
        return result.astype(self._dtype, copy=False) if is_cast else result

    def _hold(self, call: _bags.Call, dy: NDArray) -> int:
        self._calls += 1
        self._held[self._calls] = call, dy
        return self._calls

    def _counted(self, only_fresh: bool = False) -> list[tuple[_bags.Call, NDArray]]:
        """The calls that the gradient is the sum of. It forgets the others."""
        gradients: Any = self._grad or ()
        rows = [gradient.indices.asnumpy().tolist() for gradient in gradients]
        self._held = {number: self._held[number] for own in rows for number in own}
        return [
            self._held[number]
            for anchor, own in zip(self._data or (), rows, strict=False)
            if anchor._fresh_grad or not only_fresh
            for number in own
        ]

    def _plan_step(self, step: _bags.Step, rate: float, scale: float) -> None:
        """`rate` is the trainer's, and `scale` is its factor for gradients."""
        bags = self.bags()
        pending = _bags.PendingGradients(bags._native, of_tape=False)
        for call, dy in self._counted(only_fresh=True):
            pending.add(call, dy, False)
        pending.scale(scale)
        if not self._own_rate:
            bags.learning_rate = rate * self.lr_mult
        step.plan(pending, *self._config.betas)
