"""The same two jobs in chs-jax and in PyTorch. Each starts from bytes on the host and ends with a number there."""

import dataclasses
from collections.abc import Callable

import numpy as np

Work = Callable[[], float]


@dataclasses.dataclass(frozen=True)
class Job:
    kind: str  # "train" or "predict"
    batch: int
    size_hw: tuple[int, int]
    stride: int

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        rng, (height, width) = np.random.default_rng(0), self.size_hw
        people = rng.random((self.batch, height // self.stride, width // self.stride), np.float32) / 100
        return rng.integers(256, size=(self.batch, height, width, 3), dtype=np.uint8), people


def ours(job: Job, precision: str) -> Work:
    import jax

    from chs_jax.backends.choice import for_this_device
    from chs_jax.data.batch import Batch
    from chs_jax.learning.schedule import RunLength
    from chs_jax.learning.step import NO_CONSTANTS, StepSettings
    from chs_jax.model.network import CHSNet
    from chs_jax.model.variables import initial_variables
    from chs_jax.predict.counter import Counter
    from chs_jax.training import parallel
    from chs_jax.weights.folder import Model
    from tfds_builders.images import ResizeRule

    network, (pixels, people) = CHSNet(encoder="vgg16_bn", stride=job.stride), job.inputs()
    variables = jax.jit(initial_variables, static_argnums=0)(network, jax.random.key(0))
    if job.kind == "predict":
        counter = Counter(Model(network, variables, resize_rule=ResizeRule(1, 10_000)), precision=precision)
        return lambda: counter.predict(pixels[0]).count

    settings = StepSettings(for_this_device(network, precision), RunLength(10**6, epochs=2))
    halfway = dataclasses.replace(settings.initial_state(variables), crops_seen=jax.numpy.int32(10**6))
    mesh = parallel.mesh_of(jax.local_devices()[:1])
    state, step = parallel.replicate(halfway, mesh), parallel.parallel_step(settings, mesh)

    def train() -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(step(state, Batch(pixels, people), NO_CONSTANTS))
        return float(metrics.on_host()["loss"])

    return train


def bundled(job: Job, precision: str) -> Work:
    import chs_jax

    counter, (pixels, _) = chs_jax.load(precision=precision), job.inputs()
    return lambda: counter.predict(pixels[0]).count


def pytorch(job: Job, style: str) -> Work:
    """`style` is "as written", "bfloat16" (with channels last) or "compiled" (that, under `torch.compile`)."""
    import torch

    from benchmarks.peer import PeerNet, peer_loss

    device, tuned = "cuda" if torch.cuda.is_available() else "cpu", style != "as written"
    torch.backends.cudnn.benchmark = tuned
    layout = torch.channels_last if tuned else torch.contiguous_format
    network = PeerNet(job.stride).to(device, memory_format=layout).train(job.kind == "train")
    forward = torch.compile(network) if style == "compiled" else network
    optimizer = torch.optim.Adam(network.parameters(), 4e-5, weight_decay=1e-5, fused=tuned or None)
    pixels, people = map(torch.from_numpy, job.inputs())

    def maps() -> tuple[torch.Tensor, torch.Tensor]:
        images = ((pixels.to(device) / 255 - 0.45) / 0.225).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        with torch.autocast(device, torch.bfloat16, enabled=tuned):
            return forward(images)

    def predict() -> float:
        with torch.no_grad():
            return float(torch.stack(maps()).cpu().mean(0).sum())

    def train() -> float:
        optimizer.zero_grad()
        loss = peer_loss(*maps(), 100 * people.to(device), progress=0.5)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return train if job.kind == "train" else predict
