import functools
import re

import huggingface_hub.constants
import jax
import numpy as np
import pytest
import safetensors.numpy

from chs_jax import CHSNet, InputError
from chs_jax.model.blocks import LayerSettings
from chs_jax.model.encoders import BUILT_IN, ENCODERS
from chs_jax.model.encoders.resnet import ResNet18
from chs_jax.model.encoders.vgg import VGG
from chs_jax.weights.pretrained import _locate, pretrained_encoder
from tests.helpers import relative_error, tiny_flags
from tests.reference import seeded

# Where torchvision's `features` has its convolutions.
POSITIONS = {
    "vgg16": [0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28],
    "vgg16_bn": [0, 3, 7, 10, 14, 17, 20, 24, 27, 30, 34, 37, 40],
}
HUB_NAMES = {name: ENCODERS[name].pretrained.repository for name in BUILT_IN}
NARROW = (2, 3, 4, 5, 6)


def torchvision_like(encoder):
    rng = np.random.default_rng(0)
    widths = [3, *np.repeat(NARROW, (2, 2, 3, 3, 3))]
    tensors = {"classifier.0.weight": np.ones((2, 2)), "head.fc.bias": np.ones(2)}
    for position, inputs, outputs in zip(POSITIONS[encoder], widths, widths[1:], strict=False):
        tensors[f"features.{position}.weight"] = rng.random((outputs, inputs, 3, 3), np.float32)
        tensors[f"features.{position}.bias"] = rng.random(outputs, np.float32)
        if encoder == "vgg16_bn":
            for name in ("weight", "bias", "running_mean", "running_var"):
                tensors[f"features.{position + 1}.{name}"] = rng.random(outputs, np.float32)
            tensors[f"features.{position + 1}.num_batches_tracked"] = np.array(7)
    return tensors


def load(tensors, encoder, folder):
    safetensors.numpy.save_file(tensors, folder / "vgg.safetensors")
    return pretrained_encoder(CHSNet(encoder=encoder, encoder_widths=NARROW), str(folder / "vgg.safetensors"))


def test_vgg16_bn_mapping(tmp_path):
    tensors = torchvision_like("vgg16_bn")
    variables = load(tensors, "vgg16_bn", tmp_path)
    blocks = zip(sorted(variables["params"]["encoder"]), POSITIONS["vgg16_bn"], strict=True)
    for block, position in blocks:
        params, statistics = variables["params"]["encoder"][block], variables["batch_stats"]["encoder"][block]["norm"]
        assert np.array_equal(params["kernel"][0, 2], tensors[f"features.{position}.weight"][:, :, 0, 2].T)
        assert np.array_equal(params["bias"], tensors[f"features.{position}.bias"])
        ours = [params["norm"]["scale"], params["norm"]["bias"], statistics["mean"], statistics["var"]]
        names = ["weight", "bias", "running_mean", "running_var"]
        assert np.array_equal(ours, [tensors[f"features.{position + 1}.{name}"] for name in names])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features.5.bias": None}, "features.5.bias is missing"),
        ({"features.30.weight": np.ones(3)}, "features.30.weight is left over"),
        ({"features.0.weight": np.ones((2, 1, 3, 3))}, r"features.0.weight has shape \(2, 1, 3, 3\), not \(2, 3, 3"),
    ],
)
def test_a_tensor_that_does_not_fit_is_an_error(tmp_path, changes, message):
    tensors = {name: tensor for name, tensor in (torchvision_like("vgg16") | changes).items() if tensor is not None}
    with pytest.raises(InputError, match=message):
        load(tensors, "vgg16", tmp_path)


def test_a_pth_file_gives_the_same_weights(tmp_path):
    torch = pytest.importorskip("torch")
    tensors = torchvision_like("vgg16")
    torch.save({name: torch.from_numpy(tensor) for name, tensor in tensors.items()}, tmp_path / "vgg.pth")
    from_pth = pretrained_encoder(CHSNet(encoder_widths=NARROW), str(tmp_path / "vgg.pth"))
    jax.tree.map(np.testing.assert_array_equal, from_pth, load(tensors, "vgg16", tmp_path))


@pytest.mark.parametrize("encoder", BUILT_IN)
def test_downloads_name_their_revision(monkeypatch, encoder):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda name, file, revision: f"{name}/{revision}")
    published = ENCODERS[encoder].pretrained
    assert re.fullmatch(f"{published.repository}/[0-9a-f]{{40}}", str(_locate(published.repository, published)))
    assert str(_locate("someone/vgg@v1.2", published)) == "someone/vgg/v1.2"


def test_a_failed_download_stops_the_run(chs, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    outcome = chs(*tiny_flags(tmp_path / "run", encoder_weights="imagenet"))
    assert outcome.status == 1
    assert "Could not download the pretrained weights timm/vgg16_bn.tv_in1k" in outcome.err
    assert not list(tmp_path.glob("run/checkpoints/*"))


@pytest.mark.slow
def test_real_vgg16_activations_match_pytorch():
    torch = pytest.importorskip("torch", reason="needs PyTorch, and downloads VGG16")
    network, images = CHSNet(), seeded.images(1, 70, 90)
    ported = pretrained_encoder(network)
    encoder = VGG(network.encoder_widths, network.encoder_depths, LayerSettings())
    ours = jax.jit(encoder.apply)({"params": ported["params"]["encoder"]}, images, None)

    maps = torch.from_numpy(images).permute(0, 3, 1, 2)
    with safetensors.safe_open(huggingface_hub.hf_hub_download(HUB_NAMES["vgg16"], "model.safetensors"), "pt") as file:
        for position in POSITIONS["vgg16"]:
            maps = torch.max_pool2d(maps, 2) if position in (5, 10, 17, 24) else maps
            weight, bias = (file.get_tensor(f"features.{position}.{name}") for name in ("weight", "bias"))
            maps = torch.conv2d(maps, weight, bias, padding=1).relu()
    assert relative_error(ours, maps.permute(0, 2, 3, 1).numpy()) < 1e-4


@pytest.mark.slow
def test_real_resnet18_activations_match_pytorch():
    torch = pytest.importorskip("torch", reason="needs PyTorch, and downloads ResNet-18")
    images, ported = seeded.images(1, 64, 96), pretrained_encoder(CHSNet(encoder="resnet18"))
    encoder = ResNet18((64, 128, 256), (), LayerSettings())
    ours = jax.jit(encoder.apply)({name: tree["encoder"] for name, tree in ported.items()}, images, None)
    tensors = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(HUB_NAMES["resnet18"], "model.safetensors"))
    tensors = {name: torch.from_numpy(tensor) for name, tensor in tensors.items()}

    def layer(maps, convolution, norm, stride=1):
        weight = tensors[f"{convolution}.weight"]
        numbers = (tensors[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return torch.nn.functional.batch_norm(torch.conv2d(maps, weight, None, stride, weight.shape[-1] // 2), *numbers)

    maps = torch.max_pool2d(layer(torch.from_numpy(images).permute(0, 3, 1, 2), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in ("layer1.0", "layer1.1", "layer2.0", "layer2.1", "layer3.0", "layer3.1"):
        stride = 2 if f"{block}.downsample.0.weight" in tensors else 1
        shortcut = layer(maps, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else maps
        maps = layer(maps, f"{block}.conv1", f"{block}.bn1", stride).relu()
        maps = (layer(maps, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    assert relative_error(ours, maps.permute(0, 2, 3, 1).numpy()) < 1e-4


@pytest.mark.slow
def test_real_dinov2_activations_match_transformers():
    torch, transformers = (pytest.importorskip(name) for name in ("torch", "transformers"))
    network, images, published = CHSNet(encoder="dinov2_small"), seeded.images(2, 70, 266), ENCODERS["dinov2_small"]
    ours = jax.jit(functools.partial(network.apply, method=CHSNet.encode))(pretrained_encoder(network), images)
    model = transformers.Dinov2Model.from_pretrained(HUB_NAMES["dinov2_small"], revision=published.pretrained.revision)
    with torch.no_grad():
        hidden = model(torch.from_numpy(images).permute(0, 3, 1, 2), output_hidden_states=True).hidden_states
        theirs = [model.layernorm(hidden[layer][:, 1:]).numpy() for layer in (3, 6, 9, 12)]
    for own, expected in zip(np.split(ours.reshape(2, 5 * 19, -1), 4, axis=-1), theirs, strict=True):
        assert relative_error(own, expected) < 1e-4
