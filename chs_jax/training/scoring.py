"""Scores a split with all hosts sharing the work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from chs_jax.data.decoded import DecodedImage
from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.scores import ImageScore, score_images
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from chs_jax.training import hosts
from chs_jax.training.stopping import StopRequest
from chs_jax.weights.folder import Model

_POLL_SECONDS = 0.1


def score(
    model: Model,
    items: Sequence[PreparedImage],
    title: str,
    precision: str,
    stop: StopRequest,
    show_first: Callable[[DecodedImage, Prediction], None] | None = None,
) -> list[ImageScore] | None:
    """Every host calls this and gets the same result: None if any gave up because of `stop`.

    Each image is counted on exactly one host.
    """
    mine = items[hosts.index() :: hosts.count()]
    scores = score_images(Counter(model, precision=precision), mine, f"Scoring {title}", show_first)
    # Only the numbers travel, since an item holds open files.
    shares = hosts.gather([(own.counts, own.grid_errors) for own in _until_stopped(scores, stop)])
    if sum(map(len, shares)) < len(items):
        return None
    return [ImageScore(item, *shares[index % len(shares)][index // len(shares)]) for index, item in enumerate(items)]


def _until_stopped[Result](results: Iterator[Result], stop: StopRequest) -> Iterator[Result]:
    """Draws each result on another thread, so that a stop waits neither for an image nor for a compilation."""
    worker = ThreadPoolExecutor(1)
    try:
        while not stop.anywhere():
            pending = worker.submit(next, results, None)
            while not wait([pending], _POLL_SECONDS).done:
                if stop.anywhere():
                    return
            if (result := pending.result()) is None:
                return
            yield result
    finally:
        worker.shutdown(wait=False)
