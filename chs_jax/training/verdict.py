"""Says in words whether fine-tuning has helped."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from chs_jax.evaluation.metrics import GAME_LEVELS
from chs_jax.evaluation.scores import MEAN, ImageScore, difference, images_in_words, with_interval

_SIXTEEN_REGIONS = GAME_LEVELS.index(2)


def mean_errors(scores: Sequence[ImageScore]) -> Float[np.ndarray, "2"]:
    """Of the counts, and of each picture's 16 regions added up."""
    return np.mean([(abs(own.error), own.grid_errors[MEAN][_SIXTEEN_REGIONS]) for own in scores], axis=0)


def verdict(before: Sequence[ImageScore], after: Sequence[ImageScore], seen_before: int) -> str:
    """`seen_before` of the images were in the starting model's own training.

    One image's count can be right by luck, as errors cancel. The errors in its 16 regions seldom are, so the new model
    is called better or worse only if both measures agree.
    """
    old, new, change = mean_errors(before), mean_errors(after), difference(after, before)
    sentences = [
        f"On {images_in_words(len(after))} that this run did not train on, the count was off by {old[0]:.1f} "
        f"people on average before, and is off by {new[0]:.1f} now.",
        f"Added up over 16 regions of each picture, the errors went from {old[1]:.1f} to {new[1]:.1f}.",
    ]
    counts_better, places_better = new < old
    if counts_better and places_better:
        sentences.append("The fine-tuned model is better on these images, though it may be worse on other scenes.")
    elif places_better:
        sentences.append("The result is UNCLEAR: the fine-tuned model places people better, but its counts are worse.")
    elif counts_better:
        sentences.append("The result is UNCLEAR: the fine-tuned model places people worse, so its counts may be luck.")
    else:
        sentences.append("The fine-tuned model is WORSE on these images. Keep using the starting model.")
    if interval := change["mae_interval"]:
        doubt = ", so it may be chance" if interval[0] <= 0 <= interval[1] else ""
        sentences.append(f"With its 95% interval, the change is {with_interval(change, 'mae', '+')}{doubt}.")
    else:
        sentences.append("So few images cannot settle it: label more, and compare with `chs evaluate`.")
    if seen_before:
        sentences.append(f"The starting model was itself trained on {seen_before} of them, which favours it.")
    return " ".join(sentences)
