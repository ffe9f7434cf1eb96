"""CHS-Net in plain PyTorch, written from the method as its authors would: the yardstick for speed.

Its state dict has the keys of the authors' checkpoints, so the tests hold it to the same oracle as the Flax model.
The sizes come from a `CHSNet`, so it can be a shipped model too.
"""

import itertools
import math

import numpy as np
import torch
from flax import traverse_util
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peer_encoders import DINOv2, ResNet18
from chs_jax.model import ports
from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import IMAGENET_MEAN, IMAGENET_STD, CHSNet
from chs_jax.weights.authors import heads_table
from chs_jax.weights.folder import Model


class Normalise(nn.Module):
    def __init__(self, layout: torch.memory_format) -> None:
        super().__init__()
        self.layout = layout
        self.mean, self.deviation = (nn.Buffer(255 * torch.tensor(own)) for own in (IMAGENET_MEAN, IMAGENET_STD))

    def forward(self, pixels: Tensor) -> Tensor:
        images = (pixels.float() - self.mean) / self.deviation
        return images.permute(0, 3, 1, 2).contiguous(memory_format=self.layout)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, dilation: int = 1, size: int = 3) -> None:
        super().__init__()
        convolution = nn.Conv2d(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation)
        self.body = nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    def forward(self, maps: Tensor) -> Tensor:
        return self.body(maps)


class Attention(nn.Module):
    def __init__(self, width: int, sizes: CHSNet) -> None:
        super().__init__()
        self.heads, self.dropout = sizes.attention_heads, sizes.dropout
        self.in_proj_q, self.in_proj_k, self.in_proj_v, self.out_proj = (nn.Linear(width, width) for _ in range(4))

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (
            projection(tokens).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projection in (self.in_proj_q, self.in_proj_k, self.in_proj_v)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=self.dropout * self.training)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, width: int, sizes: CHSNet) -> None:
        super().__init__()
        self.self_attn, self.drop = Attention(width, sizes), nn.Dropout(sizes.dropout)
        self.linear1 = nn.Linear(width, sizes.feedforward_width)
        self.linear2 = nn.Linear(sizes.feedforward_width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.norm1(tokens + self.drop(self.self_attn(tokens)))
        return self.norm2(tokens + self.drop(self.linear2(self.drop(self.linear1(tokens).relu()))))


class Transformer(nn.Module):
    def __init__(self, width: int, sizes: CHSNet) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(Layer(width, sizes) for _ in range(sizes.head_depth)))

    def forward(self, maps: Tensor) -> Tensor:
        tokens = maps.permute(0, 2, 3, 1)
        return self.layers(tokens.flatten(1, 2)).reshape(tokens.shape).permute(0, 3, 1, 2)


class Regressor(nn.Sequential):
    def __init__(self, width: int, sizes: CHSNet) -> None:
        super().__init__()
        factor, widths = sizes.cell // sizes.stride, (width, *sizes.regressor_widths)
        self.append(nn.Upsample(scale_factor=factor, mode="bicubic", align_corners=True))
        for number, (inputs, outputs) in enumerate(itertools.pairwise(widths), start=1):
            self.add_module(f"conv{number}", Block(inputs, outputs))
        self.add_module(f"conv{len(widths)}", nn.Sequential(nn.Conv2d(widths[-1], 1, 1), nn.ReLU()))


def _vgg16_bn() -> nn.Module:
    encoder, inputs = nn.Sequential(), 3
    for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        if len(encoder):
            encoder.append(nn.AvgPool2d(2))
        for _ in range(depth):
            encoder.append(Block(inputs, width))
            inputs = width
    return encoder


class PeerNet(nn.Module):
    def __init__(self, sizes: CHSNet) -> None:
        super().__init__()
        self.encoder = {"vgg16_bn": _vgg16_bn, "resnet18": ResNet18, "dinov2_small": DINOv2}[sizes.encoder]()
        inputs = ENCODERS[sizes.encoder].width(sizes.encoder_widths)
        width = sizes.head_width or inputs
        self.neck = Block(inputs, width, size=sizes.neck_size) if sizes.head_width else nn.Identity()
        self.tran_decoder, self.tran_decoder_p2 = Transformer(width, sizes), Regressor(width, sizes)
        self.conv_decoder = nn.Sequential(*(Block(width, width, dilation=2) for _ in range(sizes.head_depth)))
        self.conv_decoder_p2 = Regressor(width, sizes)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.neck(self.encoder(images))
        conv = self.conv_decoder_p2(self.conv_decoder(features))
        return conv[:, 0].float(), self.tran_decoder_p2(self.tran_decoder(features))[:, 0].float()


def peer_of(model: Model) -> PeerNet:
    """With the model's own weights, by reading the tables for porting backwards."""
    sizes, published = model.network, ENCODERS[model.network.encoder].pretrained
    assert published
    table = [row._replace(source=f"encoder.{row.source}") for row in published.ports(sizes.encoder_depths)]
    table += [*heads_table(sizes), *ports.conv_block("neck.body.0", "neck.body.1", "neck")]
    peer, flat = PeerNet(sizes), traverse_util.flatten_dict(model.with_encoder().whole_variables(), sep="/")
    tensors = peer.state_dict()
    for source, target, axes in table:
        tensors[source].copy_(torch.tensor(flat[target].transpose(np.argsort(axes))).reshape(tensors[source].shape))
    return peer


def peer_loss(conv: Tensor, transformer: Tensor, target: Tensor, progress: float, max_ratio: float = 0.1) -> Tensor:
    k, total = math.floor(target[0].numel() * max_ratio * progress), target.new_zeros(())
    for own, other in [(conv, transformer), (transformer, conv)]:
        wanted = target
        if k:
            errors = (own - target).abs().detach()
            noisy = errors >= errors.flatten(1).topk(k).values[:, -1, None, None]
            wanted = torch.where(noisy, progress * other + (1 - progress) * target, target)
        total = total + (own - wanted).square().sum()
    return total
