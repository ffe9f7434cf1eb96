"""Damages a known tenth of the regions, and sees whether the audit finds them: python -m benchmarks.audit --source=DIR

The images are ShanghaiTech's that the bundled model was not trained on. `--tune` uses the validation images alone.
"""

import argparse
import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
import scipy.stats

import chs_jax
from chs_jax.config.datasets import prepared_datasets
from chs_jax.config.loading import load_config
from chs_jax.data import datasets
from chs_jax.evaluation.metrics import predictions
from chs_jax.evaluation.suspects import KINDS, Evidence, Scoring, gather_evidence, region_grid
from chs_jax.predict.prediction import Prediction
from tfds_builders.common.density import Points, count_by_cell

# The damage that each of the audit's kinds should find.
DAMAGE = dict(zip(KINDS, ("deleted", "added", "shifted"), strict=True))
_FEWEST_HEADS = 3


@dataclasses.dataclass(frozen=True)
class Trial:
    evidence: list[Evidence]
    # Over all regions of all images.
    is_damaged: np.ndarray

    def judge(self, score: Callable[[Evidence], np.ndarray]) -> tuple[float, float]:
        """Precision among the top 100, and the area under the ROC curve."""
        scores = np.concatenate([score(own).ravel() for own in self.evidence])
        damaged, sound = scores[self.is_damaged], scores[~self.is_damaged]
        area = scipy.stats.mannwhitneyu(damaged, sound).statistic / (len(damaged) * len(sound))
        return float(self.is_damaged[np.argsort(-scores)[:100]].mean()), float(area)


def damage(
    points_xy: Points, size_hw: tuple[int, int], kind: str, rng: np.random.Generator
) -> tuple[Points, np.ndarray]:
    """In a tenth of the regions with 3 or more heads: deletes or adds 50 to 100%, or moves all by 16 to 24 px."""
    grid_hw = region_grid(size_hw)
    region_wh = np.divide(size_hw, grid_hw)[::-1]
    chosen = (count_by_cell(points_xy, size_hw[::-1], grid_hw) >= _FEWEST_HEADS) & (rng.random(grid_hw) < 0.1)
    regions, moved, kept, added = points_xy // region_wh, points_xy.copy(), np.ones(len(points_xy), bool), []
    for row, column in np.argwhere(chosen):
        members = np.flatnonzero((regions == (column, row)).all(axis=1))
        many, angle = round(rng.uniform(0.5, 1) * len(members)), rng.uniform(0, 2 * np.pi)
        if kind == "deleted":
            kept[rng.permutation(members)[:many]] = False
        elif kind == "added":
            added.append(np.add((column, row), rng.random((many, 2))) * region_wh)
        else:
            moved[members] += rng.uniform(16, 24) * np.array([np.cos(angle), np.sin(angle)])
    return np.concatenate([moved[kept], *added]), chosen


def trial(counted: list[tuple[Points, Prediction]], kind: str, sigma: float, seed: int = 0) -> Trial:
    rng = np.random.default_rng(seed)
    damaged = [(*damage(points_xy, prediction.size_hw, kind, rng), prediction) for points_xy, prediction in counted]
    evidence = [gather_evidence(prediction, points_xy, sigma) for points_xy, _, prediction in damaged]
    return Trial(evidence, np.concatenate([chosen.ravel() for _, chosen, _ in damaged]))


def report(title: str, own: Trial, kind_index: int) -> None:
    rng = np.random.default_rng(0)
    scorers: dict[str, Callable[[Evidence], np.ndarray]] = {
        "audit": lambda evidence: evidence.scores().max(axis=0),
        "its kind alone": lambda evidence: evidence.scores()[kind_index],
        "one head's error": lambda evidence: np.abs(evidence.predicted[0] - evidence.labelled),
        "random": lambda evidence: rng.random(evidence.labelled.shape),
    }
    results = ", ".join("{} {:.2f} / {:.2f}".format(name, *own.judge(scorer)) for name, scorer in scorers.items())
    print(f"{title} ({own.is_damaged.sum()} of {own.is_damaged.size} regions): {results}", flush=True)


def tune(trials: list[Trial]) -> None:
    def quality(scoring: Scoring) -> list[float]:
        return [own.judge(lambda evidence: evidence.scores(scoring).max(axis=0))[0] for own in trials]

    grid = itertools.product((1, 4, 10), (0.02, 0.05, 0.15, 0.5), (0, 0.5, 1), (0.005, 0.02, 0.08), (0.5, 1, 2))
    ranked = sorted(((quality(Scoring(*values)), Scoring(*values)) for values in grid), key=lambda row: -sum(row[0]))
    for precisions, scoring in ranked[:8]:
        print(precisions, scoring)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True, help="ShanghaiTech")
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--tune", action="store_true", help="rank settings by their precision on validation images")
    flags = parser.parse_args()
    counter = chs_jax.load(flags.model)
    splits = datasets.splits(prepared_datasets(load_config("compact", {"data.source": flags.source})))
    items = splits["validation" if flags.tune else "test"]
    counted = [(example.points_xy, prediction) for example, prediction in predictions(counter, items, "Counting")]
    if flags.tune:  # Several damaged copies of each image, so that there are far more than 100 regions to find.
        tune([trial(counted * 4, kind, counter.model.sigma) for kind in DAMAGE.values()])
        return
    print("Precision among the top 100 / area under the ROC curve")
    for index, kind in enumerate(DAMAGE.values()):
        report(kind, trial(counted, kind, counter.model.sigma), index)


if __name__ == "__main__":
    main()
