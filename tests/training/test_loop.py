import errno
import itertools
import json
import os
import shutil
import signal
import threading

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath

from chs_jax.data import datasets
from chs_jax.evaluation import scores
from chs_jax.training import events, loop
from chs_jax.training.claim import claim
from chs_jax.weights.checkpoint import read_infos, read_item, read_selected
from chs_jax.weights.folder import write_model
from chs_jax.weights.locate import open_model
from tests.helpers import assert_same_end, compilations, logged, results, tiny_flags, write

pytestmark = pytest.mark.slow
SAVE_ALWAYS = {"checkpoint_minutes": 1e-9}


def records(folder):
    return read_infos(epath.Path(folder))


def test_the_demo_halves_the_error_of_guessing_the_mean(demo_run):
    splits = datasets.prepare("generated_crowds", min_side=128, sigma=4).splits
    guess = np.mean([item.count for item in splits["train"]])
    assert results(demo_run)["mae"] < np.mean([abs(item.count - guess) for item in splits["test"]]) / 2
    assert results(demo_run)["images"] == 30


def test_a_run_leaves_its_config_logs_and_best_checkpoint(demo_run):
    saved = json.loads((demo_run / "config.json").read_text())
    assert (saved["config"]["data"]["crop"], saved["resolved"]["batch_size"]) == (96, 8)
    tags = logged(demo_run)
    assert tags.keys() >= {"train/loss", "train/learning_rate", "density/labels_conv_transformer"}
    assert not [tag for tag in tags if tag.startswith("test")]
    assert results(demo_run)["checkpoint"]["selection_mae"] == pytest.approx(min(tags["validation/mae"]))
    assert (results(demo_run)["selected_on"], results(demo_run)["train_images"]) == ("validation", 108)
    assert 2 <= len(records(demo_run)) <= 3
    assert records(demo_run)[-1].epoch == saved["config"]["epochs"]


def test_the_authors_protocol(chs, tmp_path):
    (printed,) = chs(*tiny_flags(tmp_path, select_on="test")).lines
    assert (printed["selected_on"], printed["train_images"]) == ("test", 10)
    assert printed["mae"] == pytest.approx(min(logged(tmp_path)["test/mae"]))


@pytest.mark.parametrize("head", ["conv", "transformer"])
def test_one_head_alone_compiles_its_step_once(chs, tmp_path, head):
    with compilations() as compiled:
        (printed,) = chs(*tiny_flags(tmp_path, model__heads=head)).lines
    assert list(printed["heads"]) == [head]
    assert sum("uint8" in message and ",32,32,3]" in message for message in compiled) == 1


def test_a_finished_run_only_repeats_its_results(chs, unbroken):
    outcome = chs(*tiny_flags(unbroken))
    assert outcome.lines == [results(unbroken)]
    assert "Scoring" not in outcome.err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_resumed_run_ends_bit_for_bit_the_same(chs, tmp_path, unbroken, at_step, number):
    at_step(5, lambda: os.kill(os.getpid(), number))
    stopped = chs(*tiny_flags(tmp_path))
    assert (stopped.status, stopped.out) == (130, "")
    assert 5 <= records(tmp_path)[-1].step <= 7
    assert "Resuming" in chs(*tiny_flags(tmp_path)).err
    assert_same_end(tmp_path, unbroken)


@pytest.mark.parametrize("scorings_before", [1, 3, 4], ids=["validation", "last validation", "test split"])
def test_a_signal_does_not_wait_for_scoring(chs, tmp_path, unbroken, monkeypatch, scorings_before):
    predictions, calls, released = scores.predictions, itertools.count(), threading.Event()

    def stuck(*arguments):
        if next(calls) == scorings_before:
            os.kill(os.getpid(), signal.SIGTERM)
            released.wait()
            return
        yield from predictions(*arguments)

    monkeypatch.setattr(scores, "predictions", stuck)
    stopped = chs(*tiny_flags(tmp_path))
    released.set()
    assert (stopped.status, (tmp_path / "results.json").exists()) == (130, False)
    assert records(tmp_path)[-1].step == {1: 9, 3: 18, 4: 18}[scorings_before]
    chs(*tiny_flags(tmp_path))
    assert_same_end(tmp_path, unbroken)
    assert logged(tmp_path)["validation/mae"] == logged(unbroken)["validation/mae"]


@pytest.mark.parametrize("step", [17, 18])
def test_a_signal_in_the_last_steps_is_not_lost(chs, tmp_path, unbroken, at_step, step):
    at_step(step, lambda: os.kill(os.getpid(), signal.SIGTERM))
    stopped = chs(*tiny_flags(tmp_path))
    assert (stopped.status, stopped.out) == (130, "")
    assert "saved at step 18" in stopped.err
    chs(*tiny_flags(tmp_path))
    assert_same_end(tmp_path, unbroken)


def test_more_epochs_extend_a_finished_run_on_the_longer_run_s_schedule(chs, tmp_path, unbroken):
    shutil.copytree(unbroken, tmp_path / "extended")
    assert "epochs was 8, is 7" in chs(*tiny_flags(tmp_path / "extended", epochs=7)).err
    for run in ("long", "extended"):
        outcome = chs(*tiny_flags(tmp_path / run, epochs=12, log_every_steps=1))
    assert "Extending the run from 8 to 12 epochs" in outcome.err
    assert records(tmp_path / "extended")[-1].epoch == 12
    assert outcome.lines == [results(tmp_path / "extended")]
    assert results(tmp_path / "extended")["checkpoint"]["step"] == read_selected(tmp_path / "extended")[0].step
    extended, long = (logged(tmp_path / run)["train/learning_rate"] for run in ("extended", "long"))
    assert extended[-9:] == long[18:]


def test_a_log_that_cannot_be_written_does_not_stop_the_run(chs, tmp_path, unbroken, monkeypatch):
    monkeypatch.setattr(events, "FLUSH_SECONDS", 0.01)
    write(tmp_path / "tensorboard", "a file where the folder belongs")
    assert chs(*tiny_flags(tmp_path, log_every_steps=1)).err.count("Could not log") == 1
    assert_same_end(tmp_path, unbroken)


def test_a_passing_read_error_is_no_damage(chs, tmp_path, unbroken, at_step, monkeypatch):
    at_step(10, lambda: os.kill(os.getpid(), signal.SIGTERM))
    chs(*tiny_flags(tmp_path, **SAVE_ALWAYS))
    latest, restore = records(tmp_path)[-1].step, ocp.StandardCheckpointHandler.restore
    errors = iter([ValueError("UNKNOWN: Input/output error")])

    def failing(*arguments):
        if error := next(errors, None):
            raise error
        return restore(*arguments)

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "restore", failing)
    assert f"at step {latest}" in chs(*tiny_flags(tmp_path)).err
    errors = itertools.repeat(OSError(errno.EMFILE, "Too many open files"))
    assert "Too many open files" in chs(*tiny_flags(tmp_path)).err
    assert not (tmp_path / "damaged").exists()
    assert_same_end(tmp_path, unbroken)


def flip_bits(checkpoint):
    path = max(
        (path for path in checkpoint.glob("training/**/*") if path.is_file()),
        key=lambda path: ("d" in path.parts, path.stat().st_size),
    )
    data = bytearray(path.read_bytes())
    # Parts of the file are superseded and never read, so a single place could miss.
    data[::256] = bytes(byte ^ 4 for byte in data[::256])
    path.write_bytes(data)


def empty_every_file(checkpoint):
    for path in checkpoint.rglob("*"):
        if path.is_file():
            path.write_bytes(b"")


@pytest.mark.parametrize("damage", [flip_bits, empty_every_file, lambda path: shutil.rmtree(path / "weights")])
def test_a_damaged_latest_checkpoint_loses_only_the_work_since_the_one_before(chs, tmp_path, unbroken, at_step, damage):
    at_step(10, lambda: os.kill(os.getpid(), signal.SIGTERM))
    chs(*tiny_flags(tmp_path, **SAVE_ALWAYS))
    *_, earlier, latest = records(tmp_path)
    damage(tmp_path / "checkpoints" / str(latest.step))
    assert f"at step {earlier.step}" in chs(*tiny_flags(tmp_path)).err
    assert_same_end(tmp_path, unbroken)


def test_a_full_disk_stops_the_run_and_spares_its_checkpoints(chs, tmp_path, unbroken, at_step, monkeypatch):
    def no_space(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        at_step(10, lambda: disk.setattr(ocp.JsonCheckpointHandler, "async_save", no_space))
        outcome = chs(*tiny_flags(tmp_path, **SAVE_ALWAYS))
    assert outcome.status == 1
    assert "No space left on device" in outcome.err
    assert records(tmp_path)[-1].step >= 5
    chs(*tiny_flags(tmp_path))
    assert_same_end(tmp_path, unbroken)


def test_a_muon_run_resumes_exactly_across_the_freezing_of_statistics(chs, tmp_path, at_step):
    recipe = {"optimizer__rule": "muon", "optimizer__freeze_statistics_at": 0.5, "optimizer__average_decay": 0.9}
    assert chs(*tiny_flags(tmp_path / "unbroken", **recipe)).status == 0
    for step in (4, 12):  # The statistics freeze at step 9.
        at_step(step, lambda: os.kill(os.getpid(), signal.SIGTERM))
        assert chs(*tiny_flags(tmp_path / "resumed", **recipe)).status == 130
    assert chs(*tiny_flags(tmp_path / "resumed", **recipe)).status == 0
    assert_same_end(tmp_path / "resumed", tmp_path / "unbroken")


def test_a_loss_that_is_not_finite_replaces_no_checkpoint(chs, tmp_path, monkeypatch):
    batches = loop.training_batches

    def poisoned(*arguments, **keywords):
        for step, batch in enumerate(batches(*arguments, **keywords), start=1):
            yield batch._replace(people=batch.people * np.float32("nan")) if step == 8 else batch

    monkeypatch.setattr(loop, "training_batches", poisoned)
    assert "The loss is nan at step 8" in chs(*tiny_flags(tmp_path, **SAVE_ALWAYS)).err
    assert 5 <= records(tmp_path)[-1].step < 8
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(open_model(tmp_path).variables))


def test_a_collapsed_head_stops_the_run(chs, tmp_path, unbroken):
    model = open_model(unbroken)
    model.variables["params"]["conv_regressor"]["output"]["bias"] = np.float32([-1000])
    write_model(model, tmp_path / "dead")
    outcome = chs(*tiny_flags(tmp_path / "run", init_from=tmp_path / "dead", epochs=40))
    assert outcome.status == 1
    assert "The conv head has collapsed" in outcome.err


def test_resuming_with_another_meaning_is_refused_by_key(chs, unbroken):
    outcome = chs(*tiny_flags(unbroken, seed=1, loss__max_blend=0.5, log_every_steps=3))
    assert outcome.status == 1
    assert "loss.max_blend was 1.0, is 0.5; seed was 0, is 1." in outcome.err


def test_resuming_without_a_loss_term_is_refused(chs, tmp_path, unbroken):
    saved = json.loads((shutil.copytree(unbroken, tmp_path / "run") / "config.json").read_text())
    saved["config"]["loss"]["terms"] = ["BayesianLoss(sigma=4.0)"]
    write(tmp_path / "run" / "config.json", saved)
    assert "loss.terms was ('BayesianLoss(sigma=4.0)',), is ()" in chs(*tiny_flags(tmp_path / "run")).err


def test_a_second_trainer_is_refused(chs, tmp_path):
    with claim(epath.Path(tmp_path)):
        assert "Another trainer is running" in chs(*tiny_flags(tmp_path)).err


def test_a_damaged_best_checkpoint_gives_way_to_the_next_best(demo_run, tmp_path):
    shutil.copytree(demo_run, tmp_path / "run")
    best = results(demo_run)["checkpoint"]["step"]
    shutil.rmtree(tmp_path / "run" / "checkpoints" / str(best) / "weights")
    assert read_selected(epath.Path(tmp_path / "run"))[0].step != best


@pytest.mark.parametrize("name", ["config.json", "start.json", "results.json", "model/model.json"])
def test_a_new_run_overwrites_nothing_in_its_workdir(chs, tmp_path, name):
    write(tmp_path / name, "mine")
    assert "no run to resume" in chs(*tiny_flags(tmp_path)).err
    assert (tmp_path / name).read_text() == "mine"


def test_the_compact_recipe_s_settings_train_and_resume(chs, tmp_path, at_step):
    settings = {"model__encoder": "resnet18", "model__frozen_stages": 2, "model__head_width": 4, "epochs": 4}
    settings |= {"loss__pooled_weight": 0.2, "optimizer__average_decay": 0.9, "optimizer__max_gradient_norm": 1}
    at_step(3, lambda: os.kill(os.getpid(), signal.SIGTERM))
    chs(*tiny_flags(tmp_path / "broken", **settings))
    early = open_model(tmp_path / "broken").variables
    for run in ("broken", "unbroken"):
        assert chs(*tiny_flags(tmp_path / run, **settings)).status == 0
    assert_same_end(tmp_path / "broken", tmp_path / "unbroken")
    late = read_item(epath.Path(tmp_path / "broken"), records(tmp_path / "broken")[-1], "weights")
    for collection in ("params", "batch_stats"):
        same = jax.tree.map(np.array_equal, early[collection]["encoder"], late[collection]["encoder"])
        assert [block for block in same if jax.tree.all(same[block])] == ["block0_0", "block1_0", "block1_1"]
