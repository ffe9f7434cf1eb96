import dataclasses
import json
import os
import shutil
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import chs_jax
from chs_jax.config.fine_tuning import fitted_epochs
from chs_jax.config.loading import load_config
from chs_jax.data import datasets
from chs_jax.data.held_out import without_selection
from chs_jax.data.masks import read_mask
from chs_jax.data.prepared import PreparedImage
from chs_jax.data.rehearsal import make_scenes
from chs_jax.evaluation.scores import MEAN, ImageScore
from chs_jax.training.initial import starting_variables
from chs_jax.training.plan import step_settings
from chs_jax.training.verdict import verdict
from chs_jax.weights.folder import Model
from chs_jax.weights.locate import open_model
from chs_jax.weights.zoom import Zoom
from tests.helpers import TINY_NETWORK, crowd, random_variables, tiny_flags, write
from tfds_builders.generated_crowds.scenes import draw_scene
from tfds_builders.preparing.records import IndexEntry

LEFT_HALF = {"labelled": [[0, 0], [127, 0], [127, 192], [0, 192]]}


def label(folder, number, picture, points_xy):
    write(folder / f"{number}.txt", "\n".join(f"{x:.1f} {y:.1f}" for x, y in points_xy))
    picture.save(folder / f"{number}.png")


def camera(folder, numbers):
    """One scene under a light that the demo has never met."""
    for number in numbers:
        points_xy = crowd(20 + 7 * (number % 5), seed=number)[1]
        scene = np.asarray(draw_scene(np.random.default_rng(0), (256, 192), points_xy))
        shadows = np.where(np.arange(256) // 64 % 2, 0.35, 0.7)[:, None]
        label(folder, number, Image.fromarray(np.uint8(scene * shadows)), points_xy)
    return folder


def command(source, start, workdir, *more):
    return [
        "--config=custom",
        f"--config.data.source={source}",
        f"--config.init_from={start}",
        f"--workdir={workdir}",
        *more,
    ]


def test_the_readme_s_command_cuts_the_error_and_outlives_its_starting_model(chs, tmp_path, demo_run, at_step):
    shutil.copytree(demo_run / "model", tmp_path / "base")
    flags = command(camera(tmp_path / "mine", range(30)), tmp_path / "base", tmp_path / "run")
    at_step(5, lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert chs(*flags).status == 130
    shutil.rmtree(tmp_path / "base")
    outcome = chs(*flags)
    (results,) = outcome.lines
    assert results["images"] + results["train_images"] == 30
    assert results["before"]["images"] == results["images"] >= 6
    assert results["verdict"] in outcome.err
    assert "is better" in results["verdict"]
    assert "optimistic" in results["verdict"]

    later = ["evaluate", "--config=custom", f"--config.data.source={camera(tmp_path / 'later', range(30, 50))}"]
    before, after = chs(*later, "--split=all", "--json", "--model", demo_run, "--model", tmp_path / "run").lines[0][
        "models"
    ]
    assert after["mae"] < 0.75 * before["mae"]  # The demo that it starts from varies with the CPU's rounding.
    base, tuned = open_model(demo_run), open_model(tmp_path / "run" / "model")
    assert set(tuned.trained_on) > set(base.trained_on)
    assert (tuned.network, tuned.settings["optimizer.freeze_statistics_at"]) == (base.network, 0)
    write(tmp_path / "mine" / "0.txt", "5 5")
    assert "labels in data.source have changed" in chs(*flags).err


def test_a_worse_model_is_called_so_and_the_user_s_own_test_folder_flatters_nothing(chs, tmp_path, demo_run):
    for number, size_wh in enumerate([(256, 192), (130, 130), (140, 128), (256, 192), (256, 192)]):
        picture, points_xy = crowd(40, size_wh, seed=number)
        split, labelled = ("test", points_xy) if number > 2 else ("train", points_xy[:4])
        label(tmp_path / "mine" / split, number, picture, labelled)
    outcome = chs(*command(tmp_path / "mine", demo_run, tmp_path / "run"))
    assert "is WORSE on these images. Keep using the starting model" in outcome.err
    assert "optimistic" not in outcome.err
    test_split = ["--config=custom", f"--config.data.source={tmp_path / 'mine'}", "--model", demo_run, "--json"]
    assert outcome.lines[0]["before"]["mae"] == chs("evaluate", *test_split).lines[0]["mae"]


def test_rehearsal_keeps_a_model_from_forgetting_other_crowds(chs, tmp_path, demo_run, demo_counter):
    source, others = (
        camera(tmp_path / "mine", range(8)),
        [crowd(people, seed=people)[0] for people in range(20, 120, 10)],
    )
    for path in source.glob("*.txt"):  # Nothing at this camera is a person, which is the most that could be unlearnt.
        write(path, "")

    def drift(probability):
        workdir = tmp_path / str(probability)
        assert (
            chs(*command(source, demo_run, workdir, f"--config.data.rehearsal_probability={probability}")).status == 0
        )
        tuned = chs_jax.load(workdir)
        return np.mean([abs(tuned.predict(picture).count - demo_counter.predict(picture).count) for picture in others])

    assert drift(0.4) < drift(0) / 2


def test_fine_tuning_into_another_architecture_is_refused(chs, tmp_path, demo_run):
    assert "That model has model.encoder_widths=" in chs(*tiny_flags(tmp_path, init_from=demo_run)).err


def test_another_stride_and_density_scale_start_from_about_the_same_count(demo_run, demo_counter):
    config = load_config(
        "custom", {"init_from": str(demo_run), "model.stride": "2", "loss.density_scale": "30", "epochs": "1"}
    )
    network = step_settings(config, crops_per_epoch=1).network
    changed = Model(network, starting_variables(config, network), 30, demo_counter.model.resize_rule)
    picture, _ = crowd(60)
    assert 0.5 < chs_jax.Counter(changed).predict(picture).count / demo_counter.predict(picture).count < 2


@given(st.integers(1, 5000))
def test_the_length_grows_with_the_data_but_more_slowly(images):
    crops, with_more = (count * fitted_epochs(count) for count in (images, 4 * images))
    assert crops < with_more <= 4 * crops


def item(name, split="train", people=10):
    drawn_from = None if name.startswith("test/") else "all"
    return PreparedImage(
        "custom_crowd/default", split, IndexEntry(name, people, 0, 0, 64, name, name, drawn_from), [], 0
    )


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 40), st.sampled_from(["", "test/"]))
def test_each_image_is_trained_on_or_scored_and_no_test_image_is_trained_on(train, validation, test, folder):
    sizes = {"train": train, "validation": validation, "test": test}
    splits = {
        split: [item(f"{folder * (split == 'test')}{split}{n}.jpg", split) for n in range(size)]
        for split, size in sizes.items()
    }
    trained, scored = without_selection(splits)
    held_out = [own for items in scored.values() for own in items]
    assert len({*trained, *held_out}) == len(trained) + len(held_out) == train + validation + test
    assert held_out
    assert scored.get("test", []) == splits["test"]


@pytest.mark.parametrize(
    ("count", "regional_error", "phrase"),
    [
        (11, 3, "is better"),
        (11, 9, "UNCLEAR: the fine-tuned model places people worse"),
        (16, 3, "UNCLEAR: the fine-tuned model places people better"),
        (16, 9, "Keep using"),
        (13, 6, "Keep using"),
    ],
)
def test_a_verdict_needs_both_the_counts_and_the_regions(count, regional_error, phrase):
    def scores(count, regional_error):
        return [ImageScore(item("a"), {MEAN: count}, {MEAN: [regional_error] * 3})]

    assert phrase in verdict(scores(13, 6), scores(count, regional_error), seen_before=0)


def test_a_mask_is_honoured_in_training_scoring_and_counting(chs, tmp_path, demo_run):
    for number in range(10):
        picture, points_xy = crowd(60, seed=number)
        label(tmp_path / "half", number, picture, points_xy[points_xy[:, 0] < 128])
        label(tmp_path / "all", number, picture, points_xy)
    polygon = f"--config.data.mask={write(tmp_path / 'left.json', LEFT_HALF)}"
    assert chs(*command(tmp_path / "half", demo_run, tmp_path / "run", polygon)).status == 0

    counter, (picture, points_xy) = chs_jax.load(tmp_path / "run" / "model"), crowd(80, seed=50)
    prediction = counter.predict(picture)
    assert prediction.count == pytest.approx((points_xy[:, 0] < 128).sum(), rel=0.25)
    assert not prediction.density[:, 128:].any()
    picture.paste(crowd(200, (128, 192))[0], (128, 0))
    assert counter.predict(picture).count == prediction.count

    white_left = np.zeros((96, 128), np.uint8)
    white_left[:, :64] = 1
    Image.fromarray(white_left).save(tmp_path / "left.png")
    evaluate = ["evaluate", "--config=custom", "--split=all", "--json", f"--model={tmp_path / 'run'}"]
    ways = [("half",), ("all",), ("all", f"--config.data.mask={tmp_path / 'left.png'}")]
    errors = [chs(*evaluate, f"--config.data.source={tmp_path / name}", *mask).lines[0]["mae"] for name, *mask in ways]
    assert errors == pytest.approx([errors[0]] * 3, abs=0.11)

    crowd(size_wh=(200, 200))[0].save(tmp_path / "square.png")
    assert "square.png: The mask is for" in chs("predict", tmp_path / "square.png", f"--model={tmp_path / 'run'}").err
    assert "data.mask=whole" in chs(*command(tmp_path / "all", tmp_path / "run", tmp_path / "next")).err
    assert json.loads((tmp_path / "run" / "model" / "model.json").read_text())["format_version"] > 1


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16", "JPEG"])
def test_a_mask_is_read_however_it_was_saved(tmp_path, mode):
    inside = np.tile(np.arange(64) < 24, (48, 1))
    picture = Image.fromarray(inside).convert("L")
    (picture if mode == "JPEG" else picture.convert(mode)).save(tmp_path / "mask", "JPEG" if mode == "JPEG" else "PNG")
    assert (read_mask(str(tmp_path / "mask"), {}).inside(inside.shape) == inside).all()


def test_paint_on_a_transparent_layer_is_ambiguous(tmp_path):
    layer = Image.new("RGBA", (64, 48))
    layer.paste("black", (0, 0, 24, 48))
    layer.save(tmp_path / "mask.png")
    with pytest.raises(chs_jax.InputError, match="partly transparent"):
        read_mask(str(tmp_path / "mask.png"), {})


def test_samples_show_only_what_is_inside_the_mask(chs, tmp_path):
    flags = ["--config=demo", "--config.data.datasets=generated_crowds/tiny", f"--samples={tmp_path / 'samples'}"]
    assert chs("prepare", *flags, f"--config.data.mask={write(tmp_path / 'left.json', LEFT_HALF)}").status == 0
    sample = np.asarray(Image.open(min((tmp_path / "samples").iterdir())))
    width = sample.shape[1]
    assert (
        sample[:150, : width // 2].std(axis=(0, 1)).min() > 10 > sample[:150, 2 * width // 3 :].std(axis=(0, 1)).max()
    )


@pytest.mark.parametrize(
    ("shade", "phrase"), [(0, "leaves nothing"), (255, "must be white where"), (None, "must be white where")]
)
def test_a_picture_that_is_no_mask_is_refused(chs, tmp_path, shade, phrase):
    (crowd()[0] if shade is None else Image.new("L", (256, 192), shade)).save(tmp_path / "mask.png")
    assert phrase in chs(*tiny_flags(tmp_path / "run", data__mask=tmp_path / "mask.png")).err


def test_rehearsal_scenes_are_counted_at_their_own_size_by_a_model_that_enlarges_crowds():
    network = chs_jax.CHSNet(**TINY_NETWORK)
    plain = Model(network, random_variables(network))
    enlarging = dataclasses.replace(plain, zoom=Zoom(first_side=768, max_crowding=1e-9, enlarge_crowded=True))
    photos = datasets.prepare("generated_crowds/tiny").splits["train"]
    scenes = [make_scenes(model, photos, crop=64, seed=0, precision="float32") for model in (plain, enlarging)]
    assert scenes[0] == scenes[1]
