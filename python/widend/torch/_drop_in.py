"""Modules with the arguments and calls of `torch.nn.Embedding` and `torch.nn.EmbeddingBag`."""

import weakref
from typing import Any

import torch
from torch.nn import functional

from widend import embedding
from widend._errors import MXTypeError, MXValueError
from widend.context import cpu, gpu
from widend.embedding._table_settings import OF_GROWING
from widend.torch._backward import BackwardPass
from widend.torch._module import TablesModule
from widend.torch._tables import Tables


def _leaf(tables: Tables) -> torch.Tensor:
    """An alias of the table, whose gradient joins those of the lookups."""
    own = weakref.ref(tables)

    def hand_on(leaf: torch.Tensor) -> None:
        found, gradient, leaf.grad = own(), leaf.grad, None
        if not (found and found.gradients and found.gradients.is_trained):
            return
        if gradient.is_sparse:
            ids, values = gradient._indices()[0], gradient._values()
        else:
            ids = gradient.ne(0).any(1).nonzero()[:, 0]
            values = gradient[ids]
        running = BackwardPass.current()
        running.rows.setdefault(found, []).append((ids, values))
        running.due[found] = None

    leaf = tables.weights[0].detach().requires_grad_()
    leaf.register_post_accumulate_grad_hook(hand_on)
    return leaf


class _Weight(torch.Tensor):  # type: ignore[misc]
    """A table that behaves as a parameter, though it is none. `requires_grad` is the anchor's."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _tables: "weakref.ref[Tables]"

    @property
    def requires_grad(self) -> bool:
        tables = self._tables()
        return bool(tables and tables.gradients and tables.gradients.is_trained)

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if (tables := self._tables()) and tables.gradients:
            tables.gradients.set_trained(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> "_Weight":
        self.requires_grad = requires_grad
        return self

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if values.shape != self.shape:
            raise MXValueError(
                f"the table has shape {tuple(self.shape)}, not {tuple(values.shape)}"
            )
        self.detach().copy_(values.detach())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.detach().clone()


class _OneTable(TablesModule):
    _numbered = False

    def _create(
        self,
        shape: tuple[int | None, int],
        pooling: str,
        padding_idx: int | None,
        max_norm: float | None,
        norm_type: float,
        scale_grad_by_freq: bool,
        sparse: bool,
        weight: torch.Tensor | None,
        device: Any,
        dtype: torch.dtype | None,
        settings: dict[str, Any],
    ) -> None:
        name, (rows, _) = type(self).__name__, shape
        if padding_idx is not None and rows is not None:
            if not -rows <= padding_idx < rows:
                raise MXValueError(
                    f"{name}: `padding_idx` is {padding_idx}, but there are {rows} rows"
                )
            padding_idx %= rows
        if rows is None and max_norm is not None:
            raise MXValueError(f"{name}: `max_norm` needs a fixed `num_embeddings`")
        if weight is not None and tuple(weight.shape) != shape:
            raise MXValueError(f"{name}: `_weight` has shape {tuple(weight.shape)}, not {shape}")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        like = torch.empty(0, device=device, dtype=dtype) if weight is None else weight
        if not (like.is_cpu or like.is_cuda or "ctx" in settings):
            raise MXValueError(
                f"{name}: a table can be on the CPU or on a CUDA device, not on {like.device}"
            )
        # For a fixed table, PyTorch's generator must move just as torch.nn moves it.
        seed = int(torch.randint(2**62, (), device="cpu")) if rows is None else torch.initial_seed()
        chosen: dict[str, Any] = {
            "ctx": gpu(like.get_device()) if like.is_cuda else cpu(),
            "seed": seed,
        } | settings
        update = chosen.pop("update", "step")
        policy = {name: chosen.pop(name) for name in OF_GROWING if name in chosen}
        bags = embedding.EmbeddingBags(
            [embedding.Table(*shape, **policy)],
            pooling=pooling,
            dtype=str(like.dtype).removeprefix("torch."),
            **chosen,
        )
        self._start(bags, update)
        if weight is not None:
            self.weight.detach().copy_(weight.detach())
        elif "init" not in settings:
            self.reset_parameters()
        elif rows is not None and padding_idx is not None:
            self.weight.detach()[padding_idx] = 0

    def _attach(self, bags: Any) -> None:
        super()._attach(bags)
        if self._is_fused and self._tables.weights:
            weight = _leaf(self._tables)
            weight.__class__, weight._tables = _Weight, weakref.ref(self._tables)
            self.__dict__["_aliases"] = weight, _leaf(self._tables)

    @property
    def weight(self) -> Any:
        """The table, to read, write, freeze, or use in other layers. None if it grows."""
        if not self._is_fused or self.num_embeddings is None:
            return self._parameters.get("weight")
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            return self._aliases[0]
        # A graph takes only plain tensors.
        return self._aliases[1] if self._parameters["anchor"].requires_grad else self._weights[0]

    def reset_parameters(self) -> None:
        """Draws a fixed table from the standard normal, with zeros at `padding_idx`."""
        if self.num_embeddings is not None:
            self.weight.detach().normal_()
            if self.padding_idx is not None:
                self.weight.detach()[self.padding_idx] = 0

    def _checked(self, input: Any) -> torch.Tensor:
        """The flat ids. Their rows are first cut down to `max_norm`."""
        if not isinstance(input, torch.Tensor):
            raise MXTypeError(
                f"{type(self).__name__}: `input` must be a tensor, not {type(input).__name__}"
            )
        ids = input.reshape(-1)
        if self.max_norm is not None:
            table = self._weights[0].detach()
            torch.embedding_renorm_(table, ids.to(table.device), self.max_norm, self.norm_type)
        return ids

    def _rows(self, ids: torch.Tensor) -> torch.Tensor:
        rows = self._look_up(ids, torch.arange(2, device=ids.device) * ids.size(0), None)
        if self.scale_grad_by_freq:
            ordered = ids.sort().values
            counts = torch.searchsorted(ordered, ids, right=True) - torch.searchsorted(ordered, ids)
            rows = rows.detach() + (rows - rows.detach()) / counts[:, None]
        if self.padding_idx is None:
            return rows
        return torch.where(
            (ids == self.padding_idx)[:, None],
            0 if self.num_embeddings is None else rows.detach(),
            rows,
        )

    @classmethod
    def from_pretrained(
        cls, embeddings: torch.Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Any:
        """Returns a module whose table is a copy of a matrix.

        Parameters
        ----------
        embeddings
            The table's values.
        freeze
            Whether the table is left out of training.
        args
            The further arguments of torch.nn's `from_pretrained`.
        kwargs
            Those, and the optimizer's settings.
        """
        if embeddings.dim() != 2:
            raise MXValueError(
                f"{cls.__name__}: `embeddings` must be a matrix, but has shape "
                f"{tuple(embeddings.shape)}"
            )
        named = dict(zip(_ARGUMENTS[issubclass(cls, EmbeddingBag)], args, strict=False))
        return cls(*embeddings.shape, _weight=embeddings, **named, **kwargs).requires_grad_(
            not freeze
        )


class Embedding(_OneTable):
    """`torch.nn.Embedding`, with an optimizer of its own that `widend.torch.Optimizer` steps.

    Parameters
    ----------
    num_embeddings
        The number of rows. With None the table grows, and any int64 is a key of it.
    embedding_dim
        The width of a row.
    padding_idx
        An id whose row starts at zero and gets no gradient.
    max_norm
        If given, a row that is looked up is first scaled down to at most this norm.
    norm_type
        The order of that norm.
    scale_grad_by_freq
        Whether a row's gradient is divided by how often its id occurs in the call.
    sparse
        Has no effect: only the rows that were used are ever updated.
    _weight
        Initial values, which are copied.
    _freeze
        Whether the table is left out of training.
    device
        The table's device.
    dtype
        The table's dtype.
    settings
        `optimizer`, `learning_rate`, `update` and the other keywords of `EmbeddingBags`; and for a
        growing table those of `Table`, from `capacity` on.
    """

    __module__ = "widend.torch"

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: torch.Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        self._create(
            (num_embeddings, embedding_dim), "none", *options, _weight, device, dtype, settings
        )
        self.requires_grad_(not _freeze)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Returns the row of each id in `input`, with shape `input.shape + (embedding_dim,)`."""
        return self._rows(self._checked(input)).reshape(*input.shape, self.embedding_dim)


class EmbeddingBag(_OneTable):
    """`torch.nn.EmbeddingBag`, with an optimizer of its own that `widend.torch.Optimizer` steps.

    Parameters
    ----------
    num_embeddings
        The number of rows. With None the table grows, and any int64 is a key of it.
    embedding_dim
        The width of a row.
    max_norm
        If given, a row that is looked up is first scaled down to at most this norm.
    norm_type
        The order of that norm.
    scale_grad_by_freq
        Whether a row's gradient is divided by how often its id occurs in the call.
    mode
        How a bag's rows are combined: 'sum', 'mean' or 'max'.
    sparse
        Has no effect: only the rows that were used are ever updated.
    _weight
        Initial values, which are copied.
    include_last_offset
        Whether `offsets` ends with the number of ids.
    padding_idx
        An id that is left out of every bag.
    device
        The table's device.
    dtype
        The table's dtype.
    settings
        `optimizer`, `learning_rate`, `update` and the other keywords of `EmbeddingBags`; and for a
        growing table those of `Table`, from `capacity` on.
    """

    __module__ = "widend.torch"

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: torch.Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if mode not in ("sum", "mean", "max"):
            raise MXValueError(f"EmbeddingBag: `mode` must be 'sum', 'mean' or 'max', not {mode!r}")
        self.mode, self.include_last_offset = mode, include_last_offset
        pooling = (
            "none"
            if mode == "max" or scale_grad_by_freq
            else mode
            if padding_idx is None
            else "sum"
        )
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        self._create(
            (num_embeddings, embedding_dim), pooling, *options, _weight, device, dtype, settings
        )

    def _bounds(self, input: torch.Tensor, offsets: Any) -> torch.Tensor:
        """Offsets that end with the number of ids."""
        if input.dim() == 2 and offsets is None:
            return torch.arange(input.size(0) + 1, device=input.device) * input.size(1)
        if input.dim() != 1 or not isinstance(offsets, torch.Tensor) or offsets.dim() != 1:
            raise MXValueError(
                "EmbeddingBag: `input` must be a matrix without `offsets`, or a vector with "
                "a vector of `offsets`"
            )
        if self.include_last_offset:
            return offsets
        return torch.cat([offsets, offsets.new_ones(1, dtype=torch.int64) * input.size(0)])

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Pools each bag. The result is (bags, embedding_dim).

        Parameters
        ----------
        input
            The ids: a matrix with a bag in each row, or a vector of all bags, one after another.
        offsets
            For a vector, where each bag starts.
        per_sample_weights
            With mode='sum', a factor for the row of each id.
        """
        ids, scales = self._checked(input), per_sample_weights
        bounds = self._bounds(input, offsets)
        if scales is not None:
            if (
                self.mode != "sum"
                or not isinstance(scales, torch.Tensor)
                or scales.shape != input.shape
            ):
                raise MXValueError(
                    "EmbeddingBag: `per_sample_weights` needs mode='sum', and must be a "
                    "tensor of the shape of `input`"
                )
            scales = scales.reshape(-1)
        if not self._features:
            return self._pool_rows(ids, bounds, scales)
        if self.padding_idx is None:
            return self._look_up(ids, bounds, scales)
        kept = ids != self.padding_idx
        sums = self._look_up(ids, bounds, kept.float() if scales is None else scales * kept)
        if self.mode == "sum":
            return sums
        counts = functional.pad(kept.cumsum(0), (1, 0))[bounds].diff()
        return sums / counts.clamp(min=1)[:, None]

    def _pool_rows(
        self, ids: torch.Tensor, bounds: torch.Tensor, scales: torch.Tensor | None
    ) -> torch.Tensor:
        """PyTorch pools the rows. One more, in front, stands for the padding."""
        rows = functional.pad(self._rows(ids), (0, 0, 1, 0))
        positions = torch.arange(1, ids.size(0) + 1, device=ids.device)
        if self.padding_idx is not None:
            positions = positions * (ids != self.padding_idx)
        return functional.embedding_bag(
            positions,
            rows,
            bounds.long(),
            mode=self.mode,
            per_sample_weights=scales,
            include_last_offset=True,
            padding_idx=0,
        )


# For Embedding and for EmbeddingBag, in the order of torch.nn's from_pretrained.
_ARGUMENTS = (
    ("padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse"),
    (
        "max_norm",
        "norm_type",
        "scale_grad_by_freq",
        "mode",
        "sparse",
        "include_last_offset",
        "padding_idx",
    ),
)
_REPLACEMENTS: dict[type, type[_OneTable]] = {
    torch.nn.Embedding: Embedding,
    torch.nn.EmbeddingBag: EmbeddingBag,
}
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def _replacement(module: torch.nn.Module, settings: dict[str, Any]) -> torch.nn.Module:
    kind = _REPLACEMENTS[type(module)]
    arguments = {name: getattr(module, name) for name in _ARGUMENTS[kind is EmbeddingBag]}
    made = kind.from_pretrained(
        module.weight, not module.weight.requires_grad, **arguments, **settings
    )
    return made.train(module.training)


def convert(
    model: torch.nn.Module,
    optimizer: str | None = "sgd",
    learning_rate: float = 0.01,
    **settings: Any,
) -> torch.nn.Module:
    """Replaces each `torch.nn.Embedding` and `torch.nn.EmbeddingBag` in a model by widend's.

    They keep their arguments and weights. Subclasses stay as they are. It returns the model, or its
    replacement if it is such a module itself. Call it before making optimizers or wrapping the
    model.

    Parameters
    ----------
    model
        The model, which is changed.
    optimizer
        The tables' optimizer, as for `EmbeddingBags`.
    learning_rate
        Its learning rate.
    settings
        The other keywords of `EmbeddingBags`, such as `eps`.
    """
    if not isinstance(model, torch.nn.Module):
        raise MXTypeError(f"convert: `model` must be a torch.nn.Module, not {type(model).__name__}")
    found = {
        module: path for path, module in model.named_modules() if type(module) in _REPLACEMENTS
    }
    owners = {module.weight: module for module in found}
    for path, module in model.named_modules():
        if module in found and any(getattr(module, hooks) for hooks in _HOOKS):
            raise MXValueError(
                f"convert: {path!r} has hooks, which would be lost; register them afterwards"
            )
        for parameter in module.parameters(recurse=False):
            if owners.get(parameter, module) is not module:
                raise MXValueError(
                    f"convert: {path!r} shares the weight of {found[owners[parameter]]!r}, "
                    "and would "
                    "be cut off from it. Use that module's `weight` in `forward`, or convert the "
                    "other parts of the model one by one"
                )
    settings |= {"optimizer": optimizer, "learning_rate": learning_rate}
    made = {module: _replacement(module, settings) for module in found}
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in made:
                setattr(parent, name, made[child])
    return made.get(model, model)


convert.__module__ = "widend.torch"
