"""The encoders in PyTorch, with our weights. Pooling precedes the activation, which is faster."""

import math
from typing import Any

import speed_cases as cases
import torch
from speed_cases import Case
from torch import Tensor, nn
from torch.nn import functional


class Network(nn.Module):
    """The case's encoder and, for MAML and pre-training, its linear head."""

    def __init__(self, case: Case, params: Any) -> None:
        super().__init__()
        encoder, layers = params["encoder"], range(cases.BLOCKS)
        if case.resnet:
            blocks = [_Residual(encoder[f"block_{i}"]) for i in layers]
            self.blocks = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1))
        else:
            self.blocks = nn.Sequential(
                *(_block(encoder, i, case.method != "maml") for i in layers)
            )
        self.head: nn.Module = nn.Identity()
        if case.method in ("maml", "pretrain"):
            layer = params["head"].get("classifier", params["head"])
            self.head = nn.Linear(*layer["kernel"].shape)
            _load(self.head, layer["kernel"].T, layer["bias"])
        if case.method == "bande":
            self.log_variance = nn.Parameter(torch.tensor(math.log(cases.VARIANCE)))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.blocks(images).permute(0, 2, 3, 1).flatten(1))

    def fold_batch_norm(self) -> None:
        """For testing: merges each normalisation into its convolution."""
        for block in self.eval().blocks:
            block[0], block[1] = nn.utils.fuse_conv_bn_eval(block[0], block[1]), nn.Identity()


class _Residual(nn.Module):
    def __init__(self, params: Any) -> None:
        super().__init__()
        layers = [
            nn.Sequential(*_layer(params[f"conv_{name}"], None, params[f"norm_{name}"], True))
            for name in (0, 1, 2, "shortcut")
        ]
        leak = nn.LeakyReLU(0.1, inplace=True)
        self.path, self.shortcut = (
            nn.Sequential(layers[0], leak, layers[1], leak, layers[2]),
            layers[3],
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(functional.max_pool2d(self.path(x) + self.shortcut(x), 2), 0.1)


def _block(encoder: Any, index: int, running_statistics: bool) -> nn.Sequential:
    filters, affine = encoder[f"conv_{index}"], encoder[f"norm_{index}"]
    layer = _layer(filters["kernel"], filters["bias"], affine, running_statistics)
    return nn.Sequential(*layer, nn.MaxPool2d(2), nn.ReLU())


def _layer(kernel: Any, bias: Any, affine: Any, running: bool) -> tuple[nn.Module, nn.Module]:
    size, _, inputs, outputs = kernel.shape
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=bias is not None)
    norm = nn.BatchNorm2d(outputs, track_running_stats=running)
    _load(conv, kernel.transpose(3, 2, 0, 1), bias)
    _load(norm, affine["scale"], affine["bias"])
    return conv, norm


def _load(layer: nn.Module, weight: Any, bias: Any) -> None:
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(weight))
        if bias is not None:
            layer.bias.copy_(torch.tensor(bias))
