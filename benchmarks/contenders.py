"""The same jobs in chs-jax and its peers. Each starts from bytes on the host and ends with a number there."""

import dataclasses
import functools
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from chs_jax.backends.cpu import cpu_has
from chs_jax.predict.counter import Counter
from chs_jax.predict.files import FileCounter
from chs_jax.weights.authors import authors_network
from chs_jax.weights.folder import Model
from chs_jax.weights.locate import open_model
from tfds_builders.common.threads import usable_cores
from tfds_builders.generated_crowds.scenes import draw_scene, scatter_people
from tfds_builders.images import ResizeRule

Work = Callable[[], float]
PAPER = "paper"


@dataclasses.dataclass(frozen=True)
class Job:
    kind: str  # "train" or "predict"
    # `PAPER`, whose weights are random, or a shipped model.
    name: str
    batch: int = 1
    size_hw: tuple[int, int] = (768, 1024)
    # Of the paper's network.
    stride: int = 2
    # Pictures or videos to count, in place of a drawn picture of `size_hw`.
    files: tuple[Path, ...] = ()

    def __str__(self) -> str:
        drawn = f"{self.batch} x {self.size_hw[0]}x{self.size_hw[1]}"
        return f"{self.kind}: {self.name}, {', '.join(path.name for path in self.files) or drawn}"

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        rng, (height, width) = np.random.default_rng(0), self.size_hw
        people = rng.random((self.batch, height // self.stride, width // self.stride), np.float32) / 100
        scenes = [draw_scene(rng, (width, height), scatter_people(rng, (width, height), 2000)) for _ in people]
        return np.stack(scenes), people

    def model(self) -> Model:
        """The paper's has no variables yet."""
        if self.name == PAPER:
            return Model(authors_network(self.stride), {}, resize_rule=ResizeRule(1, 10_000))
        return open_model(self.name).with_encoder()


def _initialised(job: Job) -> Model:
    import jax

    from chs_jax.model.variables import initial_variables

    if (model := job.model()).variables:
        return model
    variables = jax.jit(initial_variables, static_argnums=0)(model.network, jax.random.key(0))
    return dataclasses.replace(model, variables=variables)


def _counting(job: Job, counter: Counter) -> Work:
    if job.files:
        return lambda: sum(
            own.prediction.count for _, of_file in FileCounter(counter).count(job.files) for own in of_file
        )
    (picture,), _ = job.inputs()
    return lambda: counter.predict(picture).count


def ours(job: Job, precision: str) -> Work:
    import jax

    from chs_jax.backends.choice import for_this_device
    from chs_jax.data.batch import Batch
    from chs_jax.learning.schedule import RunLength
    from chs_jax.learning.step import NO_CONSTANTS, StepSettings
    from chs_jax.training import parallel

    model = _initialised(job)
    if job.kind == "predict":
        return _counting(job, Counter(model, precision=precision))

    pixels, people = job.inputs()
    settings = StepSettings(for_this_device(model.network, precision), RunLength(10**6, epochs=2))
    halfway = dataclasses.replace(settings.initial_state(model.variables), crops_seen=jax.numpy.int32(10**6))
    mesh = parallel.mesh_of(jax.local_devices()[:1])
    state, step = parallel.replicate(halfway, mesh), parallel.parallel_step(settings, mesh)

    def train() -> float:
        nonlocal state
        state, metrics = jax.block_until_ready(step(state, Batch(pixels, people), NO_CONSTANTS))
        return float(metrics.on_host()["loss"])

    return train


def _peer(job: Job, *, channels_last: bool = False) -> Any:
    """From uint8 pictures to both heads' maps."""
    import torch

    from benchmarks.peer import Normalise, PeerNet, peer_of

    model, layout = job.model(), torch.channels_last if channels_last else torch.contiguous_format
    network = torch.nn.Sequential(Normalise(layout), peer_of(model) if model.variables else PeerNet(model.network))
    return network.to(memory_format=layout).train(job.kind == "train")


def _counting_by_peer(job: Job, maps_of: Callable[[np.ndarray], Any]) -> Work:
    """The peer gets our decoding, working sizes and tiles, unpadded. `maps_of` takes a picture's tiles at once."""
    counter = Counter(dataclasses.replace(job.model(), variables={"params": {}}))
    one_at_a_time = threading.Lock()

    def run_tiles(tiles: list[np.ndarray]) -> list[dict[str, np.ndarray]]:
        with one_at_a_time:
            by_head = maps_of(np.stack(tiles))
        return [{"conv": conv, "transformer": transformer} for conv, transformer in zip(*by_head, strict=True)]

    counter._run = run_tiles  # type: ignore[assignment]
    return _counting(job, counter)


def pytorch(job: Job, style: str) -> Work:
    """`style` is "as written", "tuned" (channels last, and bfloat16 where the device has it) or "compiled" (that,
    under `torch.compile`, which for counting takes the weights as constants)."""
    import torch

    from benchmarks.peer import peer_loss

    device, tuned = "cuda" if torch.cuda.is_available() else "cpu", style != "as written"
    torch.backends.cudnn.benchmark = tuned
    network = _peer(job, channels_last=tuned).to(device)
    forward = torch.compile(network, options={"freezing": job.kind == "predict"}) if style == "compiled" else network
    optimizer = torch.optim.Adam(network.parameters(), 4e-5, weight_decay=1e-5, fused=tuned or None)
    pixels, people = job.inputs()
    in_bfloat16 = tuned and (device == "cuda" or cpu_has("AVX512BF16"))

    def maps(pixels: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(device, torch.bfloat16, enabled=in_bfloat16), torch.set_grad_enabled(network.training):
            return forward(torch.from_numpy(pixels).to(device))

    def train() -> float:
        optimizer.zero_grad()
        loss = peer_loss(*maps(pixels), 100 * torch.from_numpy(people).to(device), progress=0.5)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    if job.kind == "train":
        return train
    return _counting_by_peer(job, lambda tiles: torch.stack(maps(tiles)).cpu().numpy())


def _export(job: Job, style: str, shape: tuple[int, ...], path: Path) -> None:
    """`style` is "plain export", from the PyTorch peer and for tiles of this `shape`, or "chs export"."""
    if style == "chs export":
        from chs_jax.export.onnx_file import as_onnx

        path.write_bytes(as_onnx(_initialised(job), job.size_hw[::-1], job.name).SerializeToString())
        return
    import torch

    example = torch.zeros(shape, dtype=torch.uint8)
    torch.onnx.export(_peer(job), (example,), path, input_names=["image"], external_data=False, verbose=False)


def _in_runtime(job: Job, style: str, load: Callable[[Path], Callable[[np.ndarray], Any]]) -> Work:
    @functools.cache
    def loaded(shape: tuple[int, ...]) -> Callable[[np.ndarray], Any]:
        with tempfile.TemporaryDirectory() as scratch:
            _export(job, style, shape, Path(scratch, "model.onnx"))
            return load(Path(scratch, "model.onnx"))

    if style == "chs export":
        (picture,), _ = job.inputs()
        return lambda: float(loaded(picture.shape)(picture)[0])
    return _counting_by_peer(job, lambda tiles: loaded(tiles.shape)(tiles))


def onnx_runtime(job: Job, style: str) -> Work:
    import onnxruntime

    def load(path: Path) -> Callable[[np.ndarray], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda pixels: session.run(None, {"image": pixels})

    return _in_runtime(job, style, load)


def openvino(job: Job, style: str) -> Work:
    """By default it takes bfloat16 where the CPU has it."""
    from openvino import Core

    def load(path: Path) -> Callable[[np.ndarray], Any]:
        settings = {"INFERENCE_NUM_THREADS": usable_cores(), "ENABLE_HYPER_THREADING": True}
        compiled = Core().compile_model(path, "CPU", settings)
        return lambda pixels: compiled(pixels).to_tuple()

    return _in_runtime(job, style, load)
