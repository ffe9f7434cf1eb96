"""Which images a run without checkpoint selection is scored on, and whether held-out images flatter any run."""

from collections.abc import Sequence

import numpy as np

from chs_jax.data.prepared import PreparedImage, Splits
from tfds_builders.common.sources import natural_order

# With no test split of the user's, a fifth of the images is held out, up to this many.
_ENOUGH_IMAGES = 30
_THUMBNAIL = (32, 32)
_SAME_SCENE_CORRELATION = 0.7
_MOST_COMPARED = 20


def was_drawn(item: PreparedImage, split: str) -> bool:
    """Whether this program put the item into `split`, and not the user or the data set's makers."""
    return item.given_split != split


def without_selection(
    splits: Splits,
) -> tuple[list[PreparedImage], Splits]:
    """The images to train on, and by split those to score. Spare validation images go back into training."""
    test, drawn = splits["test"], [item for item in splits["validation"] if was_drawn(item, "validation")]
    if test and not was_drawn(test[0], "test"):
        return splits["train"] + drawn, {"test": test}
    if len(drawn) < len(splits["validation"]):
        return splits["train"], {"validation": splits["validation"]}
    labelled = len(splits["train"]) + len(drawn) + len(test)
    lacking = max(0, min(max(1, labelled // 5), _ENOUGH_IMAGES) - len(test))
    scored = {"validation": drawn[:lacking], "test": test}
    return splits["train"] + drawn[lacking:], {split: items for split, items in scored.items() if items}


def lie_among_training_frames(scored: Splits, train: Sequence[PreparedImage]) -> bool:
    """Whether images that were drawn from the user's folder show the same scene as the training images beside them."""
    drawn = [item for split, items in scored.items() for item in items if item.is_own and was_drawn(item, split)]
    for item in drawn[:: len(drawn) // _MOST_COMPARED + 1]:
        ordered = sorted([item, *train], key=lambda own: natural_order(own.name))
        place, thumbnail = ordered.index(item), _standardised_thumbnail(item)
        for neighbour in ordered[max(0, place - 1) : place] + ordered[place + 1 : place + 2]:
            if (thumbnail * _standardised_thumbnail(neighbour)).mean() > _SAME_SCENE_CORRELATION:
                return True
    return False


def _standardised_thumbnail(item: PreparedImage) -> np.ndarray:
    grey = np.asarray(item.read().picture().convert("L").resize(_THUMBNAIL), np.float32)
    # Each row's mean is subtracted, or a bright sky over dark ground would make any two photos correlate.
    grey = grey - grey.mean(axis=1, keepdims=True)
    return grey / max(float(grey.std()), 1)
