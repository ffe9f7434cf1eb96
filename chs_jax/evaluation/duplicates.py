"""Finds the same photo appearing twice, even rescaled or recompressed."""

from collections.abc import Sequence

import imagehash
import numpy as np
import scipy.sparse.csgraph
from jaxtyping import Bool
from tqdm import tqdm

from chs_jax.data.prepared import PreparedImage
from tfds_builders.common.threads import ordered_map, usable_cores

_HASH_SIDE = 16
# Of 256 bits. Unrelated photos differ in about 128.
MAX_DIFFERING_BITS = 40


def perceptual_hashes(items: Sequence[PreparedImage]) -> Bool[np.ndarray, "images bits"]:
    hashes = ordered_map(
        lambda item: imagehash.phash(item.read().picture(), _HASH_SIDE).hash.ravel(), items, usable_cores()
    )
    return np.array(list(tqdm(hashes, "Hashing", len(items), leave=False, unit="image", disable=None)))


def find_duplicates(items: Sequence[PreparedImage]) -> list[list[PreparedImage]]:
    words = np.packbits(perceptual_hashes(items), axis=1).view(np.uint64)
    near = [np.flatnonzero(np.bitwise_count(words ^ own).sum(axis=1) <= MAX_DIFFERING_BITS) for own in words]
    starts = np.cumsum([0, *map(len, near)])
    graph = scipy.sparse.csr_array((np.ones(starts[-1], bool), np.concatenate(near), starts))
    groups: dict[int, list[PreparedImage]] = {}
    for item, group in zip(items, scipy.sparse.csgraph.connected_components(graph, directed=False)[1], strict=True):
        groups.setdefault(group, []).append(item)
    return [group for group in groups.values() if len(group) > 1]
