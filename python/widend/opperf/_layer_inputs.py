"""The layers of real networks, at their own sizes."""

from widend.opperf._calls import Call, Sizes, normal

# Channels, filters, the image's side, the kernel's side, and the stride. No filters is depthwise.
_RESNET_50 = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (64, 256, 56, 1, 1),
    (256, 512, 56, 1, 2),
    (512, 128, 28, 1, 1),
    (256, 256, 14, 3, 1),
    (256, 1024, 14, 1, 1),
    (512, 512, 7, 3, 1),
    (2048, 512, 7, 1, 1),
]
_MOBILENET_V2 = [
    (3, 32, 224, 3, 2),
    (16, 96, 112, 1, 1),
    (96, 0, 112, 3, 2),
    (144, 0, 56, 3, 1),
    (144, 24, 56, 1, 1),
    (160, 960, 7, 1, 1),
    (960, 0, 7, 3, 1),
]
_DENSE = [(8, 512, 512), (64, 256, 256), (128, 768, 3072), (2048, 128, 1)]


def convolutions(s: Sizes) -> dict[str, Call]:
    calls = {}
    for channels, filters, side, kernel, stride in _RESNET_50 + _MOBILENET_V2:
        name = f"conv{kernel}_{channels}_{filters or 'depthwise'}_at_{side}"
        channels, filters = (-(-own * s.channels // 64) for own in (channels, filters))
        side = side * s.pixels // 56
        for batch in (1, 16):
            samples = s.samples or s.share(batch, channels * side**2)
            calls[f"{name}_batch_{batch}"] = Call(
                normal(samples, channels, side, side),
                normal(filters or channels, channels if filters else 1, kernel, kernel, scale=0.1),
                normal(filters or channels),
                _op="Convolution",
                kernel=(kernel, kernel),
                stride=(stride, stride),
                pad=(kernel // 2, kernel // 2),
                num_filter=filters or channels,
                num_group=1 if filters else channels,
            )
    return calls


def dense(s: Sizes) -> dict[str, Call]:
    return {
        f"dense_{batch}_{features}_{units}": Call(
            normal(s.samples or s.share(batch, features), features),
            normal(units, features, scale=0.1),
            normal(units),
            _op="FullyConnected",
            num_hidden=units,
        )
        for batch, features, units in _DENSE
    }
