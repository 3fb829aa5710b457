"""For each device primitive, an index in it and the quick case that notices if it has 32 bits.

tests/packaging/test_narrowing.py builds the library with these changes, and turns on one at a time.
"""

import dataclasses
import re


@dataclasses.dataclass
class Narrowing:
    """`code` is a piece of `file`, with «» around the index, unless it `becomes` another."""

    file: str
    code: str
    case: str
    becomes: str = ""

    @property
    def before(self):
        return re.sub("[«»]", "", self.code)

    def after(self, number):
        return (self.becomes or self.code).replace("«", f"NARROWED({number}, ").replace("»", ")")


def row(name, ctx="cpu"):
    return f"test_large_operators.py::test_operator[{ctx}-{name}]"


def written(file, name, parameters="cpu"):
    return f"test_large_{file}.py::test_{name}[{parameters}]"


BAGS = written("bags", "every_optimizer_past_2_to_the_32_rows", "cpu-sgd")
BANDS = written("embedding", "many_ids_in_the_last_rows_of_a_lazy_table")

NARROWINGS = {
    "map": Narrowing(
        "device/cpu/map.cc", "inputs[i]->data() + «at» * sizes[i]", row("logical_not-long")
    ),
    "reduce": Narrowing(
        "device/cpu/reduce_axis.cc",
        "«(outer * length + row)» * inner + column",
        row("max-long"),
    ),
    "for_each": Narrowing(
        "device/cpu/map.h", "run(&function, «first», «last»)", row("_arange-long")
    ),
    "for_each_scalar": Narrowing(
        "ops/common/launch.h", "run_scalar(&function, «first», «last»)", row("unravel_index-long")
    ),
    "for_each_block": Narrowing(
        "ops/random/random_blocks.h", "job{function, &words, «first»}", row("random_randint-long")
    ),
    "map_lines": Narrowing(
        "device/cpu/lines.cc", "«(line * input.stride + at)» * element", row("softmax-long")
    ),
    "apply_optimizer": Narrowing(
        "device/cpu/apply_optimizer.cc", "«block.column») * size_of", row("sgd_update-long")
    ),
    "zero": Narrowing("device/cpu/cpu_device.cc", "memset(target + «first», 0", row("_zeros-long")),
    "convert": Narrowing(
        "device/cpu/cpu_device.cc",
        "source = values + «first» * from_size",
        row("_copyto-long"),
    ),
    "copy_strided": Narrowing(
        "device/cpu/strided.cc", "from_at = «start[1]»;", row("_setitem-long")
    ),
    "sum": Narrowing("device/cpu/sum.cc", "{source, in.dtype(), «length», piece", row("sum-long")),
    "sort": Narrowing("device/cpu/sort.cc", "line.in + «first» * stride_, count", row("topk-long")),
    "gemm": Narrowing(
        "device/cpu/gemm.cc", "«(row * stride + columns.first)» * size", row("dot-long")
    ),
    "convolve": Narrowing(
        "device/cpu/kernels/packing.h",
        "patches.images[«corners.offset[j + k] + shift»]",
        written("products", "convolution"),
    ),
    "deconvolve": Narrowing(
        "device/cpu/convolution/kernels/bands.h",
        "«((band.sample * images.channels + channel) * images.height + y) * images.width»;",
        written("products", "depthwise_convolution"),
    ),
    "correlate": Narrowing(
        "device/cpu/kernels/packing.h", "shift += «plane»)", written("products", "convolution")
    ),
    "find_outside": Narrowing(
        "device/cpu/gather.cc",
        "data + «first» * element",
        written("embedding", "a_bad_id_past_2_32_is_named"),
    ),
    "gather": Narrowing("device/cpu/kernels/rows.cc", "«rows[i]» * row_bytes);", row("take-long")),
    "scatter": Narrowing(
        "device/cpu/kernels/rows.cc",
        "const_cast<std::byte*>(row), in",
        row("_setitem_rows-long"),
        becomes="table + «row - table», in",
    ),
    "csr_positions": Narrowing(
        "device/cpu/gather.cc", "columns + «csr.indices.data<index_t>()[i]»", row("_to_dense-long")
    ),
    "count_bands": Narrowing("device/cpu/segments.cc", "own = «rows[i]» >> shift", BANDS),
    "sort_segments": Narrowing("device/cpu/segments.cc", "row = «row_at(i)»;", row("take-long")),
    "segment_sum": Narrowing(
        "device/cpu/segment_sum.cc",
        "+ «tile * kSumColumns») * size_of",
        written("embedding", "output_dim", "cpu-a repeated id"),
    ),
    "segment_add": Narrowing(
        "device/cpu/segment_sum.cc", "rows_ ? «rows_[segment]» :", row("take-long")
    ),
    "weighted_segment_sum": Narrowing(
        "device/cpu/kernels/weighted_sum.cc", "«(id & (bad - 1))» * row_bytes", BAGS
    ),
    "pool": Narrowing("bags/cpu/pool.cc", "{.extent = «feature.rows»}", BAGS),
    "plan_update": Narrowing(
        "bags/cpu/kernels/update.cc", "table.weights + «row» * row_bytes;", BAGS
    ),
    "solve": Narrowing(
        "device/cpu/lapack.cc", "+ «first» * (a.right ? side : 1))", row("linalg.trsm-long")
    ),
    # These two get a few million elements at a time, so the wide index is that of the batch.
    "factor": Narrowing(
        "ops/linalg/factorize.cc",
        "as_stack(out).rows(first, last)",
        row("linalg.potrf-long"),
        becomes="as_stack(out).rows(«first», «first» + last - first)",
    ),
    "fft": Narrowing(
        "ops/linalg/fourier.cc", "pairs.view(«2 * first * length»,", row("contrib.fft-rows")
    ),
    # On the CPU these two move only a few numbers, so they are narrowed in the emulated GPU.
    "upload": Narrowing("device/cuda/copy.cu", "(from), «to.bytes()»);", row("_array-long", "gpu")),
    "download": Narrowing(
        "device/cuda/copy.cu", "(to), from.data(), «from.bytes()»);", row("_array-long", "gpu")
    ),
}

QUICK_CASES = {narrowing.case.replace("[gpu-", "[cpu-") for narrowing in NARROWINGS.values()}
