"""A symbol that is bound to inputs, whose shapes and dtypes may change from batch to batch."""

from collections.abc import Mapping, Sequence
from typing import Any

from widend import _arguments, autograd
from widend._errors import MXValueError, error_prefix
from widend._graph import nodes, specs
from widend._graph.executor import zeros_of
from widend._graph.specs import Spec
from widend.io import DataDesc
from widend.module import _batches, _labels, _layouts
from widend.module._group import ExecutorGroup, Inputs, Settings
from widend.nd import NDArray
from widend.symbol import Symbol


class BoundSymbol:
    """Feeds batches to a group of executors, which it replaces when they no longer fit."""

    def __init__(
        self,
        symbol: Symbol,
        settings: Settings,
        label_names: Sequence[str],
        state_names: Sequence[str],
    ) -> None:
        self._symbol, self._settings, self._state_names = symbol, settings, state_names
        self._label_names = label_names
        self._needed_labels = _labels.read_by_outputs(symbol).intersection(label_names)
        variables = nodes.variables(nodes.walk(symbol._heads))
        self._variables = {node.name: node for node in variables}
        self._like: dict[str, NDArray] = {}  # Each input's dtype, storage type and device.
        self.group: ExecutorGroup
        self.data: list[DataDesc] = []
        self.labels: list[DataDesc] = []
        self.monitor: Any = None
        self.pad, self.absent_labels = 0, list(label_names)
        self._batch_labels: list[DataDesc] = []
        self._rerun: list[NDArray] | None = None

    def _spec(self, desc: DataDesc) -> Spec:
        """float32 is also what a description has that was given no dtype."""
        declared = specs.declared(self._variables[desc.name])
        with error_prefix(f"bind: the description of {desc.name!r}:"):
            shape, dtype = specs.parse_shape(desc.shape), _arguments.dtype(desc.dtype)
        is_default = dtype == _arguments.dtype("float32") and declared.dtype is not None
        return Spec(shape, declared.dtype if is_default else dtype, declared.stype)

    def _with_layouts(self, descs: Sequence[DataDesc]) -> list[DataDesc]:
        """A variable may declare its layout too."""
        return [
            DataDesc(*desc, desc.dtype, self._variables[desc.name].attrs.get("__layout__", "NCHW"))
            if desc.layout == "NCHW" and desc.name in self._variables
            else desc
            for desc in descs
        ]

    def plan(
        self,
        data: Sequence[DataDesc],
        labels: Sequence[DataDesc],
        arrays: Mapping[str, NDArray] | None = None,
    ) -> ExecutorGroup:
        """A group that is yet to be bound, for the descriptions, or else for exactly `arrays`."""
        labels = [desc for desc in labels if desc.name in self._variables]
        descs = self._with_layouts([*data, *labels])
        samples = _batches.batch_size(descs)
        layouts = {d.name: own for d in descs if (own := _batches.layout_of(d, samples))}
        known = {d.name: Spec.of(arrays[d.name]) if arrays else self._spec(d) for d in descs}
        absent = [name for name in self._label_names if name not in known]
        symbol = _labels.without(self._symbol, absent) if absent else self._symbol
        slices = _batches.split(samples, self._settings.loads)
        group = ExecutorGroup(symbol, self._settings, Inputs(known, layouts, samples), slices)
        group.data_names = [desc.name for desc in self.data or data]
        group.label_names = [desc.name for desc in labels]
        return group

    def _switch(self, group: ExecutorGroup, spare: Mapping[str, NDArray] | None = None) -> None:
        group.bind(spare)
        if self.data:
            old, new = (own.arrays_of(self._state_names) for own in (self.group, group))
            for before, after in zip(old, new, strict=True):
                for source, target in zip(before, after, strict=False):
                    if source.shape == target.shape:
                        source.copyto(target)
            if hasattr(self.monitor, "exes"):
                self.monitor.exes = [x for x in self.monitor.exes if x not in self.group.execs]
        self.group = group
        self.install(self.monitor)

    def install(self, monitor: Any) -> None:
        self.monitor = monitor
        for executor in self.group.execs if monitor is not None else ():
            monitor.install(executor)

    def bind(
        self,
        group: ExecutorGroup,
        data: Sequence[DataDesc],
        labels: Sequence[DataDesc],
        spare: Mapping[str, NDArray] | None = None,
    ) -> None:
        self._switch(group, spare)
        self.data, self.labels = self._with_layouts(data), self._with_layouts(labels)
        self.pad, self._like, self._batch_labels = 0, {}, self.labels

    def _converted(self, desc: DataDesc, value: Any) -> NDArray:
        if desc.name not in self._like:
            spec = self._spec(desc)._replace(shape=(1, 1))
            self._like[desc.name] = zeros_of(spec, self.group._context(desc.name, 0))
        with error_prefix(f"forward: {desc.name!r}:"):
            return _batches.converted(value, self._like[desc.name])

    def label_descriptions(self, provided: Any, arrays: Sequence[Any]) -> list[DataDesc]:
        """None of them, unless there is an array for each label."""
        bound = self.labels or self._with_layouts([DataDesc(k, ()) for k in self._label_names])
        named = _batches.descriptions("provide_label", provided)
        if len(named) == len(arrays) and {d.name for d in bound} < {d.name for d in named}:
            bound = [next((own for own in bound if own.name == d.name), d) for d in named]
        return _batches.described(bound, named, arrays) if len(arrays) == len(bound) else []

    def forward(self, batch: Any, is_train: bool) -> None:
        batch = _batches.whole(batch, self.data, self.labels)
        data = _batches.described(self.data, getattr(batch, "provide_data", None), batch.data)
        given = _batches.as_list(getattr(batch, "label", None))
        labels = self.label_descriptions(getattr(batch, "provide_label", None), given)
        fed = labels if self.labels or self._needed_labels or is_train else []
        if missing := self._needed_labels - {desc.name for desc in fed}:
            raise MXValueError(
                f"forward: the outputs depend on the label {missing.pop()!r}, but the batch has "
                f"{len(given)} labels; give it, or take other outputs from get_internals()"
            )
        samples = _batches.batch_size(data)
        pad = _batches.padding(batch, samples)
        with autograd.pause():
            arrays = {
                desc.name: self._converted(desc, value)
                for desc, value in zip([*data, *fed], [*batch.data, *given], strict=False)
                if desc.name in self._variables
            }
        current = self.group.inputs
        layouts = {d.name: _batches.layout_of(d, samples) for d in [*data, *fed]}
        if {name: Spec.of(x) for name, x in arrays.items()} != current.specs or any(
            layouts[name] != current.layouts.get(name) for name in arrays
        ):
            with error_prefix(f"forward: with the shapes {[tuple(d) for d in (*data, *fed)]}:"):
                self._switch(self.plan(data, fed, arrays))
            now = {desc.name: desc for desc in [*data, *fed]}
            self.data = [now[desc.name] for desc in self.data]
            self.labels = [now.get(desc.name, desc) for desc in self.labels]
        self.pad, self._batch_labels, self._rerun = pad, labels, None
        self.absent_labels = [name for name in self._label_names if name not in arrays]
        # Now, and not when a metric asks, for the parameters may have changed by then.
        if 0 < pad < samples and any(x and not x.is_separate for x in self.group.output_layouts()):
            self._rerun = self.group.forward_first(arrays, samples - pad, is_train)
        self.group.forward(arrays, is_train)

    def real_outputs(self, outputs: list[NDArray], pad: int) -> list[NDArray]:
        if not pad:
            return outputs
        if self._rerun is not None and pad == self.pad:
            return self._rerun
        layouts, samples = self.group.output_layouts(), self.group.batch_size
        if _layouts.MIXED in layouts:
            name = self.group.program.outputs[layouts.index(_layouts.MIXED)]
            raise MXValueError(
                f"cannot drop {pad} samples of padding from the output {name!r}: it has no known "
                f"axis of samples, and the graph cannot run on {samples - pad}; give the inputs' "
                "DataDescs a `layout`, or use batches without padding"
            )
        real = slice(0, samples - pad)
        return [
            _layouts.cut(x, layout, real, samples)
            for x, layout in zip(outputs, layouts, strict=True)
        ]

    def update_metric(self, metric: Any, labels: Any, pre_sliced: bool) -> None:
        samples = self.group.batch_size
        if self.pad == samples:
            return
        if pre_sliced:
            labels = _batches.joined([own or [] for own in labels], self.labels)
        labels = _batches.as_list(labels)
        descs = self.label_descriptions(self._batch_labels, labels)
        labels = _batches.without_padding("update_metric", labels, descs, samples, self.pad)
        outputs = self.real_outputs(self.group.get_outputs(), self.pad)
        names = self.group.program.outputs
        if len(descs) != len(labels) or len(set(names)) < len(names):
            metric.update(labels, outputs)
            return
        by_name = {desc.name: label for desc, label in zip(descs, labels, strict=True)}
        # A metric pairs labels with outputs by position, which an iterator's order must not decide.
        ordered = {name: by_name[name] for name in self._label_names if name in by_name}
        metric.update_dict(ordered | by_name, dict(zip(names, outputs, strict=True)))
