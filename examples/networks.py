"""ResNet and MobileNetV2, written with `cl_delegate.ModelBuilder`.

Layers have torchvision's names and padding. `weights(name, shape)` returns a layer's filter, in
torchvision's OIHW order with its batch norm folded in, and its bias.
"""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cl_delegate as cld

Weights = Callable[[str, tuple[int, ...]], tuple[NDArray[np.float32], NDArray[np.float32]]]
Architecture = Callable[[Any, Any, Weights], Any]

# Expansion, channels, repeats and first stride of each stage.
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def seeded_weights(name: str, shape: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return random weights, scaled so that activations neither vanish nor overflow half."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    scale = math.sqrt(1.4 / math.prod(shape[1:]))
    bias = generator.standard_normal(shape[0], np.float32) * 0.05
    return generator.standard_normal(shape, np.float32) * scale, bias


def write_model(
    architecture: Architecture, weights: Weights, batch: int = 1, size: int = 224
) -> bytes:
    """Return a .tflite model that maps normalized square photos to 1,000 logits."""
    builder = cld.ModelBuilder()
    photos = builder.input((batch, size, size, 3), name="photos")
    return builder.build(architecture(builder, photos, weights))


class _Layers:
    def __init__(self, builder: Any, weights: Weights) -> None:
        self.op, self._weights = builder.op, weights

    def pad(self, x: Any, border: int) -> Any:
        return self.op("PAD", x, [[0, 0], [border] * 2, [border] * 2, [0, 0]])

    def conv(
        self, name: str, x: Any, filters: int | None, size: int, stride: int, activation: str
    ) -> Any:
        """Add a convolution, which is depthwise if `filters` is None."""
        channels = x.shape[3]
        shape = (filters, channels, size, size) if filters else (channels, 1, size, size)
        kernel, bias = self._weights(name, shape)
        uneven = stride > 1 and size > 1  # SAME would then pad differently from torchvision.
        return self.op(
            "CONV_2D" if filters else "DEPTHWISE_CONV_2D",
            self.pad(x, size // 2) if uneven else x,
            kernel.transpose((0, 2, 3, 1) if filters else (1, 2, 3, 0)),
            bias,
            padding="VALID" if uneven else "SAME",
            stride_w=stride,
            stride_h=stride,
            fused_activation_function=activation,
            **({} if filters else {"depth_multiplier": 1}),
        )

    def classifier(self, name: str, x: Any) -> Any:
        pooled = self.op("MEAN", x, [1, 2])
        return self.op("FULLY_CONNECTED", pooled, *self._weights(name, (1000, x.shape[3])))


def _resnet(layers: _Layers, x: Any, depths: tuple[int, ...], bottleneck: bool) -> Any:
    x = layers.conv("conv1", x, 64, 7, 2, "RELU")
    pool = {"filter_width": 3, "filter_height": 3, "stride_w": 2, "stride_h": 2}
    x = layers.op("MAX_POOL_2D", layers.pad(x, 1), padding="VALID", **pool)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, width = f"layer{stage + 1}.{block}", 64 << stage
            stride = 2 if stage and not block else 1
            if bottleneck:
                convs = [
                    (width, 1, 1, "RELU"),
                    (width, 3, stride, "RELU"),
                    (4 * width, 1, 1, "NONE"),
                ]
            else:
                convs = [(width, 3, stride, "RELU"), (width, 3, 1, "NONE")]
            shortcut, filters = x, convs[-1][0]
            if stride > 1 or x.shape[3] != filters:
                shortcut = layers.conv(f"{name}.downsample.0", x, filters, 1, stride, "NONE")
            for number, conv in enumerate(convs, 1):
                x = layers.conv(f"{name}.conv{number}", x, *conv)
            x = layers.op("ADD", x, shortcut, fused_activation_function="RELU")
    return layers.classifier("fc", x)


def resnet18(builder: Any, x: Any, weights: Weights) -> Any:
    return _resnet(_Layers(builder, weights), x, (2, 2, 2, 2), bottleneck=False)


def resnet50(builder: Any, x: Any, weights: Weights) -> Any:
    return _resnet(_Layers(builder, weights), x, (3, 4, 6, 3), bottleneck=True)


def mobilenet_v2(builder: Any, x: Any, weights: Weights) -> Any:
    layers = _Layers(builder, weights)
    x = layers.conv("features.0.0", x, 32, 3, 2, "RELU6")
    blocks = [
        (expansion, filters, 1 if repeat else stride)
        for expansion, filters, repeats, stride in _MOBILENET_STAGES
        for repeat in range(repeats)
    ]
    for number, (expansion, filters, stride) in enumerate(blocks, 1):
        name, y, first = f"features.{number}.conv", x, int(expansion > 1)
        if expansion > 1:
            y = layers.conv(f"{name}.0.0", y, expansion * x.shape[3], 1, 1, "RELU6")
        y = layers.conv(f"{name}.{first}.0", y, None, 3, stride, "RELU6")
        y = layers.conv(f"{name}.{first + 1}", y, filters, 1, 1, "NONE")
        x = layers.op("ADD", y, x) if y.shape == x.shape else y
    return layers.classifier("classifier.1", layers.conv("features.18.0", x, 1280, 1, 1, "RELU6"))
