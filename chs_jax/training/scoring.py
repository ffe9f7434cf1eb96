"""Scores a split with all hosts sharing the work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from chs_jax.data.datasets import Example, Item
from chs_jax.evaluation.metrics import predictions
from chs_jax.evaluation.scores import ImageScore, measure
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from chs_jax.training import hosts
from chs_jax.training.stopping import StopRequest
from chs_jax.weights.folder import Model

Result = TypeVar("Result")

_POLL_SECONDS = 0.1


def score(
    model: Model,
    items: Sequence[Item],
    title: str,
    precision: str,
    stop: StopRequest,
    show_first: Callable[[Example, Prediction], None] | None = None,
) -> list[ImageScore] | None:
    """Every host calls this and gets the same result: None if any gave up because of `stop`.

    Each image is counted on exactly one host.
    """
    mine = items[hosts.index() :: hosts.count()]
    counted = predictions(Counter(model, precision=precision), mine, f"Scoring {title}")
    own: list[Any] = []
    for example, prediction in _until_stopped(counted, stop):
        if not own and show_first:
            show_first(example, prediction)
        own.append(measure(example, prediction))
    shares = hosts.gather(own)
    if sum(map(len, shares)) < len(items):
        return None
    return [ImageScore(item, *shares[index % len(shares)][index // len(shares)]) for index, item in enumerate(items)]


def _until_stopped(results: Iterator[Result], stop: StopRequest) -> Iterator[Result]:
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
