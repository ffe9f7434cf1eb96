"""Checkpoints written by the PyTorch code of CHS-Net's authors."""

from collections.abc import Iterator

from chs_jax.model import ports
from chs_jax.model.encoders.vgg import sequential_positions
from chs_jax.model.network import CHSNet
from chs_jax.model.ports import Port
from chs_jax.model.variables import Variables, variable_shapes
from chs_jax.weights import porting

_TRANSFORMER_LINEARS = {
    "self_attn.in_proj_q": "attention/query",
    "self_attn.in_proj_k": "attention/key",
    "self_attn.in_proj_v": "attention/value",
    "self_attn.out_proj": "attention/output",
    "linear1": "expand",
    "linear2": "contract",
}


def authors_network(stride: int) -> CHSNet:
    return CHSNet(encoder="vgg16_bn", stride=stride)


def authors_variables(network: CHSNet, state_dict: porting.StateDict, origin: str = "The checkpoint") -> Variables:
    return porting.port(state_dict, list(authors_table(network)), variable_shapes(network), origin)


def authors_table(network: CHSNet) -> Iterator[Port]:
    for position, target in sequential_positions(network.encoder_depths, layers_per_block=1):
        yield from _block(f"encoder.{position}", target)
    yield from heads_table(network)


def heads_table(network: CHSNet) -> Iterator[Port]:
    for index in range(network.head_depth):
        yield from _block(f"conv_decoder.{index}", f"conv_head/block{index}")
        yield from _transformer_layer(f"tran_decoder.layers.{index}", f"transformer_head/layer{index}")
    for source, target in [("conv_decoder_p2", "conv_regressor"), ("tran_decoder_p2", "transformer_regressor")]:
        depth = len(network.regressor_widths)
        for index in range(depth):
            yield from _block(f"{source}.conv{index + 1}", f"{target}/block{index}")
        yield from ports.weighted_layer(f"{source}.conv{depth + 1}.0", f"{target}/output", ports.LINEAR)


def _block(source: str, target: str) -> Iterator[Port]:
    return ports.conv_block(f"{source}.body.0", f"{source}.body.1", target)


def _transformer_layer(source: str, target: str) -> Iterator[Port]:
    for theirs, ours in _TRANSFORMER_LINEARS.items():
        yield from ports.weighted_layer(f"{source}.{theirs}", f"{target}/{ours}", ports.LINEAR)
    yield from ports.norm_layer(f"{source}.norm1", f"{target}/attention_norm")
    yield from ports.norm_layer(f"{source}.norm2", f"{target}/feedforward_norm")
