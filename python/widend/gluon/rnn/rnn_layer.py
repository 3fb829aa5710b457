"""Whole stacks of recurrent layers, which run as one operator."""

import re
from typing import Any

from widend import _errors
from widend.gluon import _parameter
from widend.gluon._hybrid_block import HybridBlock
from widend.gluon._parameter import Parameter
from widend.gluon.rnn import _cells, _sequences
from widend.gluon.rnn._cells import GRUCell, LSTMCell, RNNCell
from widend.gluon.rnn._containers import BidirectionalCell, HybridSequentialRNNCell
from widend.gluon.rnn._modifiers import DropoutCell
from widend.gluon.rnn._sequences import StateMaker, _get_begin_state
from widend.io import _base
from widend.nd import NDArray
from widend.rnn import _base as _rnn_base
from widend.rnn import _modifiers

__all__ = ["GRU", "LSTM", "RNN"]

_PARAMETERS = f"""
It has `num_layers` layers of `hidden_size` units, which also run backwards if `bidirectional`.
While training, `dropout` acts between them. `layout`, 'TNC' or 'NTC', orders the time, batch and
channels of inputs and outputs. `input_size` is the number of an input's channels, or 0 to take it
from the first call. Parameters and states have this `dtype`.
{_cells.INITIALIZERS}
With the keyword `use_sequence_length`, each call takes the samples' lengths. Other keywords are
those of `Block`.
"""
_KINDS = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


class _RNNLayer(HybridBlock):
    _projection_size: int | None = None
    _h2r_weight_initializer: Any = None
    _lstm_state_clip_min: float | None = None
    _lstm_state_clip_max: float | None = None
    _lstm_state_clip_nan = False
    _mode: str

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        op = type(self).__name__
        self._hidden_size = _base.at_least(1, hidden_size, op, "hidden_size")
        self._num_layers = _base.at_least(1, num_layers, op, "num_layers")
        self._input_size = _base.at_least(-1, input_size, op, "input_size")
        self._layout = _parameter.checked_choice(f"{op}: `layout`", layout, ("TNC", "NTC"))
        self._dropout = _modifiers.probability(dropout, op, "dropout")
        self._dir, self._dtype = 1 + bool(bidirectional), dtype
        self._use_sequence_length = kwargs.pop("use_sequence_length", False)
        self._gates = _cells.GATES[self._mode.partition("_")[0]]
        super().__init__(**kwargs)
        weights = i2h_weight_initializer, h2h_weight_initializer
        initializers = (*weights, i2h_bias_initializer, h2h_bias_initializer)
        rows, width = self._gates * self._hidden_size, self._projection_size or self._hidden_size
        for number, layer in enumerate(self._layers()):
            columns = input_size if number < self._dir else width * self._dir
            shapes = _rnn_base.partly_known((rows, columns)), (rows, width), (rows,), (rows,)
            for kind, shape, init in zip(_KINDS, shapes, initializers, strict=True):
                self._register_param(f"{layer}_{kind}", shape, init, dtype)
            if self._projection_size:
                init = self._h2r_weight_initializer
                self._register_param(f"{layer}_h2r_weight", (width, hidden_size), init, dtype)

    def _layers(self) -> list[str]:
        return [f"{side}{i}" for i in range(self._num_layers) for side in "lr"[: self._dir]]

    def _register_param(self, name: str, shape: Any, init: Any, dtype: Any) -> None:
        own = self.params.get(name, shape=shape, init=init, allow_deferred_init=True, dtype=dtype)
        setattr(self, name, own)

    def __repr__(self) -> str:
        columns = self._reg_params["l0_i2h_weight"].shape[1]
        parts = [f"{max(columns, 0) or None} -> {self._hidden_size}", self._layout]
        parts += [f"num_layers={self._num_layers}"] * (self._num_layers > 1)
        parts += [f"dropout={self._dropout}"] * bool(self._dropout)
        return f"{type(self).__name__}({', '.join(parts + ['bidirectional'] * (self._dir - 1))})"

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Files have the paths of a stack of cells, from the time when a layer held one."""

        def path(match: re.Match[str]) -> str:
            return f"{start}_unfused.{match[2]}." + f"{match[1]}_cell." * (self._dir - 1)

        start = prefix + "." * bool(prefix)
        layer = re.compile(rf"^{re.escape(start)}([lr])(\d+)_")
        found = super()._collect_params_with_prefix(prefix)
        return {layer.sub(path, key): own for key, own in found.items()}

    def _unfuse(self) -> HybridSequentialRNNCell:
        """A stack of cells that shares its parameters, and can take single steps."""
        if self._projection_size or {self._lstm_state_clip_min, self._lstm_state_clip_max} - {None}:
            raise _errors.MXAssertionError(
                f"{self.name}: no plain cell projects or clips its states"
            )

        def cell(layer: str) -> Any:
            settings: dict[str, Any] = {f"{kind}_initializer": None for kind in _KINDS}
            if self._mode.startswith("rnn_"):
                settings["activation"] = self._mode.removeprefix("rnn_")
            kind = {"lstm": LSTMCell, "gru": GRUCell}.get(self._mode, RNNCell)
            return kind(self._hidden_size, prefix=f"{layer}_", **settings)

        stack = HybridSequentialRNNCell(self.prefix, self.params)
        stack._empty_prefix = False  # Only inside its scope do the cells find the parameters.
        with stack.name_scope():
            for i in range(self._num_layers):
                if i and self._dropout:
                    stack.add(DropoutCell(self._dropout))
                left = cell(f"l{i}")
                stack.add(BidirectionalCell(left, cell(f"r{i}")) if self._dir == 2 else left)
        return stack

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def state_info(self, batch_size: int = 0) -> list[Any]:
        """Returns a dictionary for each state, with its `shape` for `batch_size`, and its dtype."""
        sizes = [self._projection_size or self._hidden_size]
        sizes += [self._hidden_size] * (self._mode == "lstm")
        start, dtype = (self._num_layers * self._dir, batch_size), self._state_dtype()
        return [{"shape": (*start, size), "__layout__": "LNC", "dtype": dtype} for size in sizes]

    def _state_dtype(self) -> Any:
        """Parameters may also be cast one by one, or by a file."""
        return self._reg_params["l0_h2h_weight"].dtype or self._dtype

    def begin_state(
        self, batch_size: int = 0, func: StateMaker | None = None, **kwargs: Any
    ) -> list[Any]:
        """Returns the states before the first step. For symbols, `batch_size` may be 0: unknown.

        `func`, by default `nd.zeros`, makes each from a name, a shape and the keywords.
        """
        infos = enumerate(self.state_info(batch_size))
        return [
            _sequences.make_state(func, f"{self.prefix}h0_{i}", info | kwargs) for i, info in infos
        ]

    def infer_shape(self, *args: Any) -> None:
        for layer in self._layers()[: self._dir]:
            weight = self._reg_params[f"{layer}_i2h_weight"]
            weight.shape = weight.shape[0], args[0].shape[2]

    def forward(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        """Returns the outputs for the sequences `inputs`; given first `states`, also the last ones.

        `sequence_length` has each sample's number of steps. Its later outputs are zeros.
        """
        is_array = isinstance(inputs, NDArray)
        if not _sequences.is_tensor(inputs) or (is_array and inputs.ndim != 3):
            raise _errors.MXValueError(
                f"{self.name}: `inputs` must be an NDArray or a Symbol in the layout "
                f"{self._layout}, not {inputs.shape if is_array else type(inputs).__name__}"
            )
        if (sequence_length is None) == bool(self._use_sequence_length):
            raise _errors.MXValueError(
                f"{self.name}: `sequence_length` is given exactly when `use_sequence_length` is "
                f"true, and that is {self._use_sequence_length}"
            )
        batch_size = inputs.shape[self._layout.index("N")] if is_array else 0
        first = _get_begin_state(self, _sequences.namespace_of(inputs), states, inputs, batch_size)
        _sequences.check_states(self, first, 1 + (self._mode == "lstm"))
        lengths = [sequence_length] if self._use_sequence_length else []
        results = super().forward(inputs, first, *lengths)
        return results[0] if states is None else results

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, sequence_length: Any = None, **kwargs: Any
    ) -> tuple[Any, list[Any]]:
        """Runs the RNN operator of `F` on `inputs`, `states` and `sequence_length`."""
        if self._layout == "NTC":
            inputs = F.swapaxes(inputs, dim1=0, dim2=1)
        weights = ("i2h_weight", "h2h_weight", "h2r_weight")[: 2 + bool(self._projection_size)]
        pieces = [
            F.reshape(kwargs[f"{layer}_{kind}"], shape=-1)
            for kinds in (weights, ("i2h_bias", "h2h_bias"))
            for layer in self._layers()
            for kind in kinds
        ]
        outputs, *last = F.RNN(
            inputs,
            F._internal._rnn_param_concat(*pieces, dim=0),
            *_sequences.as_list(states),
            **({} if sequence_length is None else {"sequence_length": sequence_length}),
            use_sequence_length=self._use_sequence_length,
            state_size=self._hidden_size,
            projection_size=self._projection_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            p=self._dropout,
            state_outputs=True,
            mode=self._mode,
            lstm_state_clip_min=self._lstm_state_clip_min,
            lstm_state_clip_max=self._lstm_state_clip_max,
            lstm_state_clip_nan=self._lstm_state_clip_nan,
        )
        return F.swapaxes(outputs, dim1=0, dim2=1) if self._layout == "NTC" else outputs, last


class RNN(_RNNLayer):
    __doc__ = f"An Elman network, whose `activation` is 'relu' or 'tanh'.\n{_PARAMETERS}"

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        self._mode = "rnn_" + _parameter.checked_choice(
            "RNN: `activation`", activation, ("relu", "tanh")
        )
        sizes = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*sizes, *weights, *biases, dtype, **kwargs)


class LSTM(_RNNLayer):
    __doc__ = f"""An LSTM network. Its states are the outputs and the memories.

With `projection_size`, each output is projected to that size, by a weight that
`h2r_weight_initializer` fills. Memories are clipped to `state_clip_min` and `state_clip_max`, and
with `state_clip_nan` a NaN becomes the lower bound.
{_PARAMETERS}"""
    _mode = "lstm"

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        self._projection_size = (
            _base.at_least(0, projection_size or 0, "LSTM", "projection_size") or None
        )
        self._h2r_weight_initializer = h2r_weight_initializer
        self._lstm_state_clip_min, self._lstm_state_clip_max = state_clip_min, state_clip_max
        self._lstm_state_clip_nan = state_clip_nan
        sizes = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*sizes, *weights, *biases, dtype, **kwargs)


class GRU(_RNNLayer):
    __doc__ = f"A GRU network. The reset gate acts after the state's product.\n{_PARAMETERS}"
    _mode = "gru"
