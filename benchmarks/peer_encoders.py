"""The shipped models' encoders in plain PyTorch. Their tensors have the names of the published weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from chs_jax.model.encoders.dinov2 import PATCH, TABLE_SIDE, DINOv2Small

_WIDTH = DINOv2Small.width


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_())) + self.downsample(maps)).relu_()


class ResNet18(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.relu, self.pool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        for number, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256)], start=1):
            self.add_module(f"layer{number}", nn.Sequential(ResidualBlock(inputs, width), ResidualBlock(width, width)))


def _named(**parts: nn.Module | nn.Parameter) -> nn.Module:
    """Holds parts under these names, and computes nothing."""
    holder = nn.Module()
    for name, part in parts.items():
        setattr(holder, name, part)
    return holder


class ViTLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(_WIDTH, 1e-6) for _ in range(2))
        self.layer_scale1, self.layer_scale2 = (_named(lambda1=nn.Parameter(torch.ones(_WIDTH))) for _ in range(2))
        projections = {name: nn.Linear(_WIDTH, _WIDTH) for name in ("query", "key", "value")}
        self.attention = _named(attention=_named(**projections), output=_named(dense=nn.Linear(_WIDTH, _WIDTH)))
        self.mlp = _named(fc1=nn.Linear(_WIDTH, 4 * _WIDTH), fc2=nn.Linear(4 * _WIDTH, _WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        normalised = self.norm1(tokens)
        query, key, value = (
            projection(normalised).unflatten(-1, (DINOv2Small.attention_heads, -1)).transpose(1, 2)
            for projection in self.attention.attention.children()
        )
        mixed = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.layer_scale1.lambda1 * self.attention.output.dense(mixed)
        return tokens + self.layer_scale2.lambda1 * self.mlp.fc2(functional.gelu(self.mlp.fc1(self.norm2(tokens))))


class DINOv2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = _named(
            cls_token=nn.Parameter(torch.zeros(1, 1, _WIDTH)),
            position_embeddings=nn.Parameter(torch.zeros(1, 1 + TABLE_SIDE**2, _WIDTH)),
            patch_embeddings=_named(projection=nn.Conv2d(3, _WIDTH, PATCH, PATCH)),
        )
        self.encoder = _named(layer=nn.ModuleList(ViTLayer() for _ in range(DINOv2Small.kept_layers[-1])))
        self.layernorm = nn.LayerNorm(_WIDTH, 1e-6)

    def forward(self, images: Tensor) -> Tensor:
        patches, table = self.embeddings.patch_embeddings.projection(images), self.embeddings.position_embeddings
        grid = table[:, 1:].transpose(1, 2).unflatten(2, (TABLE_SIDE, TABLE_SIDE))
        tokens = (patches + functional.interpolate(grid, patches.shape[2:], mode="bicubic")).flatten(2).transpose(1, 2)
        first = (self.embeddings.cls_token + table[:, :1]).expand(images.shape[0], -1, -1)
        tokens, kept = torch.cat([first, tokens], dim=1), []
        for number, layer in enumerate(self.encoder.layer, start=1):
            tokens = layer(tokens)
            kept += [self.layernorm(tokens[:, 1:])] if number in DINOv2Small.kept_layers else []
        return torch.cat(kept, dim=-1).unflatten(1, patches.shape[2:]).permute(0, 3, 1, 2)
