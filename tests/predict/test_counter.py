import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from chs_jax import Counter, InputError
from chs_jax.model.network import normalise
from chs_jax.predict import tiles
from chs_jax.predict.forward import TileRunner
from tests.helpers import compilations, crowd, relative_error
from tfds_builders.generated_crowds.scenes import draw_scene
from tfds_builders.images import ResizeRule


@pytest.fixture(scope="module")
def unresized(counter):
    return Counter(dataclasses.replace(counter.model, resize_rule=ResizeRule(1, 10_000)), precision="float32")


def test_a_path_an_image_and_an_array_count_alike(demo_counter, tmp_path):
    picture, _ = crowd(60)
    picture.save(tmp_path / "a.png")
    counts = {demo_counter.predict(source).count for source in (tmp_path / "a.png", picture, np.asarray(picture))}
    (count,) = counts
    assert count == pytest.approx(60, rel=0.2)


@settings(max_examples=25)
@given(st.integers(1, 250), st.integers(1, 120))
def test_density_covers_the_picture_and_sums_to_the_count(unresized, width, height):
    prediction = unresized.predict(crowd(80)[0].crop((0, 0, width, height)))
    assert prediction.density.shape == (height, width)
    assert prediction.density.min() >= 0
    assert prediction.density.sum() == pytest.approx(prediction.count, rel=1e-4)
    assert np.mean(list(prediction.head_counts.values())) == pytest.approx(prediction.count, rel=1e-5)


@pytest.mark.parametrize("size_wh", [(1, 1), (1, 3000), (50, 40)])
def test_tiny_and_thin_pictures_keep_their_own_size(counter, size_wh):
    assert counter.predict(Image.new("RGB", size_wh, "grey")).density.shape == size_wh[::-1]


@pytest.mark.parametrize("size_wh", [(208, 144), (144, 208)])
def test_a_bucket_gives_the_unpadded_result(counter, size_wh):
    pixels, model = np.asarray(crowd(size_wh=size_wh)[0]), counter.model
    exact = jax.jit(model.network.apply)(model.variables, normalise(pixels)[None])
    for head, cells in counter.predict(pixels).head_cells.items():
        assert relative_error(cells, exact[head][0] / model.density_scale) < 1e-5


def test_many_sizes_and_all_devices_share_one_compilation(counter):
    fresh = Counter(dataclasses.replace(counter.model, network=counter.model.network.clone(dropout=0.123)))
    sizes = [(400, 200), (300, 140), (511, 201), (177, 420)] * 3
    with compilations() as compiled:
        assert len(list(fresh.predict_many(crowd(size_wh=size_wh)[0] for size_wh in sizes))) == len(sizes)
    assert sum("uint8" in message for message in compiled) == 1


def test_people_in_the_last_rows_and_columns_count(demo_counter):
    along = np.arange(20, 170, 18)
    points_xy = np.array([*((x, 181) for x in along), *((247, y) for y in along)])
    full, empty = (draw_scene(np.random.default_rng(0), (255, 191), points) for points in (points_xy, points_xy[:0]))
    assert demo_counter.predict(full).count - demo_counter.predict(empty).count == pytest.approx(
        len(points_xy), rel=0.35
    )


@given(st.integers(1, 2000), st.sampled_from([1, 2, 8, 16]))
def test_tiles_cover_every_cell_with_a_total_weight_of_one(sixteenths, stride):
    spans, total = tiles.spans(16 * sixteenths, 16, stride), np.zeros(16 * sixteenths // stride)
    for span in spans:
        total[span.cells] += span.weights
        assert span.pixels.stop - span.pixels.start <= tiles.MAX_TILE
        assert span.pixels.start % 16 == 0
    np.testing.assert_allclose(total, 1, atol=1e-6)


def test_tiles_leave_no_seams(demo_counter, monkeypatch):
    picture, _ = crowd(1500, (2400, 256))
    tiled = demo_counter.predict(picture)
    monkeypatch.setattr(tiles, "MAX_TILE", 4096)
    whole = demo_counter.predict(picture)
    assert not np.array_equal(tiled.cells, whole.cells)
    assert tiled.count == pytest.approx(whole.count, rel=0.03)
    # A seam would be a step between two columns that is far larger than the differences' usual roughness.
    steps = np.abs(np.diff(tiled.cells - whole.cells, axis=1)).mean(axis=0)
    assert steps.max() < 5 * steps.mean()


def test_many_pictures_stream_in_order(counter):
    fresh, read = Counter(counter.model, precision="float32"), []
    pictures = [crowd(people)[0] for people in range(5, 125, 5)]
    stream = fresh.predict_many(read.append(picture) or picture for picture in pictures)
    first = next(stream)
    assert len(read) < len(pictures)
    assert [first.count, *(rest.count for rest in stream)] == [counter.predict(picture).count for picture in pictures]


def test_tiles_that_wait_together_run_together_one_on_each_device(counter):
    runner, batches = TileRunner(counter.model.network, counter.model.variables), []
    pictures = [np.asarray(crowd(people)[0]) for people in range(10, 90, 10)]
    alone, forward = list(runner(pictures)), runner._forward

    def slow(variables, pixels, valid_hw):
        batches.append(len(np.unique(pixels, axis=0)))
        time.sleep(0.2)  # The other threads queue up meanwhile.
        return forward(variables, pixels, valid_hw)

    runner._forward = slow
    with ThreadPoolExecutor(len(pictures)) as threads:
        together = list(threads.map(lambda picture: next(runner([picture])), pictures))
    assert jax.tree.all(jax.tree.map(np.array_equal, together, alone))
    assert (sum(batches), max(batches)) == (len(pictures), jax.local_device_count())


def test_tiles_in_groups_as_on_a_gpu_give_the_same_maps(counter):
    runner = TileRunner(counter.model.network, counter.model.variables)
    pictures = [np.asarray(crowd(people, (48, 64))[0]) for people in range(1, 6)]
    alone, runner.tiles_at_once = list(runner(pictures)), 3
    for own, expected in zip(runner(pictures), alone, strict=True):
        assert relative_error(own["conv"], expected["conv"]) < 1e-5


def test_int8_is_refused_where_it_is_not_faster(counter, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.raises(InputError, match="faster only on CPUs"):
        Counter(counter.model, precision="int8")


@pytest.mark.parametrize("as_pil", [False, True])
def test_a_camera_loop_may_reuse_its_buffer(counter, as_pil):
    frames = [crowd(people)[0] for people in (5, 30, 60, 90, 120)]

    def camera():
        buffer = frames[0].copy() if as_pil else np.array(frames[0])
        for frame in frames:
            buffer.paste(frame) if as_pil else np.copyto(buffer, frame)
            yield buffer

    expected = [counter.predict(frame).count for frame in frames]
    assert [prediction.count for prediction in counter.predict_many(camera())] == pytest.approx(expected, rel=1e-5)


def test_a_count_that_is_not_finite_is_an_error(counter):
    variables = jax.tree.map(np.array, counter.model.variables)
    variables["params"]["conv_regressor"]["output"]["bias"][0] = np.inf
    with pytest.raises(InputError, match="not finite"):
        Counter(dataclasses.replace(counter.model, variables=variables)).predict(crowd()[0])
