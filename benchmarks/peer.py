"""CHS-Net in plain PyTorch, written from the method as its authors would: the yardstick for speed.

Its state dict has the keys of the authors' checkpoints, so the tests hold it to the same oracle as the Flax model.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, dilation: int = 1) -> None:
        super().__init__()
        convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)
        self.body = nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    def forward(self, maps: Tensor) -> Tensor:
        return self.body(maps)


class Attention(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.in_proj_q, self.in_proj_k, self.in_proj_v, self.out_proj = (nn.Linear(512, 512) for _ in range(4))

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (
            projection(tokens).unflatten(-1, (2, 256)).transpose(1, 2)
            for projection in (self.in_proj_q, self.in_proj_k, self.in_proj_v)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=self.dropout * self.training)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.self_attn, self.drop = Attention(dropout), nn.Dropout(dropout)
        self.linear1, self.linear2 = nn.Linear(512, 2048), nn.Linear(2048, 512)
        self.norm1, self.norm2 = nn.LayerNorm(512), nn.LayerNorm(512)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.norm1(tokens + self.drop(self.self_attn(tokens)))
        return self.norm2(tokens + self.drop(self.linear2(self.drop(self.linear1(tokens).relu()))))


class Transformer(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(Layer(dropout) for _ in range(4)))

    def forward(self, maps: Tensor) -> Tensor:
        tokens = maps.permute(0, 2, 3, 1)
        return self.layers(tokens.flatten(1, 2)).reshape(tokens.shape).permute(0, 3, 1, 2)


class Regressor(nn.Module):
    def __init__(self, stride: int) -> None:
        super().__init__()
        self.factor = 16 // stride
        self.conv1, self.conv2, self.conv3 = Block(512, 256), Block(256, 128), Block(128, 64)
        self.conv4 = nn.Sequential(nn.Conv2d(64, 1, 1), nn.ReLU())

    def forward(self, maps: Tensor) -> Tensor:
        maps = functional.interpolate(maps, scale_factor=self.factor, mode="bicubic", align_corners=True)
        return self.conv4(self.conv3(self.conv2(self.conv1(maps))))[:, 0].float()


class PeerNet(nn.Module):
    def __init__(self, stride: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.encoder, inputs = nn.Sequential(), 3
        for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
            if len(self.encoder):
                self.encoder.append(nn.AvgPool2d(2))
            for _ in range(depth):
                self.encoder.append(Block(inputs, width))
                inputs = width
        self.tran_decoder, self.tran_decoder_p2 = Transformer(dropout), Regressor(stride)
        self.conv_decoder = nn.Sequential(*(Block(512, 512, dilation=2) for _ in range(4)))
        self.conv_decoder_p2 = Regressor(stride)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(images)
        return self.conv_decoder_p2(self.conv_decoder(features)), self.tran_decoder_p2(self.tran_decoder(features))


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
