"""Errors of predicted counts against labelled ones."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from chs_jax.data.datasets import Example, Item
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from tfds_builders.parallel import ordered_map


def predictions(counter: Counter, items: Sequence[Item], title: str) -> Iterator[tuple[Example, Prediction]]:
    def predict(item: Item) -> tuple[Example, Prediction]:
        example = item.read()
        return example, counter.predict(example.image)

    results = ordered_map(predict, items, counter.threads)
    return iter(tqdm(results, title, len(items), leave=False, unit="image", disable=None))


def count_errors(predicted: Float[np.ndarray, " images"], labelled: Float[np.ndarray, " images"]) -> dict[str, float]:
    errors = predicted - labelled
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}
