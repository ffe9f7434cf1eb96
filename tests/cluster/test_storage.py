"""One host, with its files on a bucket."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest
from etils import epath
from tensorboardX.summary import scalar

from chs_jax import InputError
from chs_jax.data import datasets
from chs_jax.training import events
from chs_jax.weights.checkpoint import read_infos, saved_steps
from tests.builders import miniatures
from tests.helpers import assert_same_end, crowd, logged, results, save_image, tiny_flags, write
from tfds_builders.common import lease

RUN = epath.Path("gs://bkt/run")
SAVE_ALWAYS = {"checkpoint_minutes": 1e-9}


@pytest.fixture
def stopped_run(chs, bucket, at_step):
    """The steps of its checkpoints."""
    at_step(10, lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert chs(*tiny_flags(RUN, **SAVE_ALWAYS)).status == 130
    return saved_steps(RUN)


def assert_refused(outcome, *phrases):
    assert (outcome.status, outcome.out) == (1, "")
    assert all(phrase in outcome.err for phrase in phrases), outcome.err
    assert "Traceback" not in outcome.err


def test_a_run_on_a_bucket_ends_as_on_a_disk_and_serves_as_a_model(chs, bucket, unbroken, tmp_path):
    assert chs(*tiny_flags(RUN, data__cache="gs://bkt/cache")).lines == [results(unbroken)]
    assert_same_end(RUN, unbroken)
    assert saved_steps(RUN) == saved_steps(epath.Path(unbroken))
    assert logged(RUN)["validation/mae"] == logged(unbroken)["validation/mae"]
    assert not bucket.names(r"\.lease|incomplete|partial")

    crowd()[0].save(tmp_path / "a.png")
    counts = {chs("predict", tmp_path / "a.png", f"--model={model}").out for model in (unbroken, RUN, RUN / "model")}
    assert len(counts) == 1
    assert counts != {""}
    for name, start in [("local", unbroken), ("remote", RUN)]:
        chs(*tiny_flags(tmp_path / name, init_from=start, epochs=1))
    assert_same_end(tmp_path / "remote", tmp_path / "local")


@pytest.mark.parametrize("refused", ["commit_success", "record/metadata", "training/.*d/"])
def test_a_save_that_was_cut_short_blocks_no_resume(chs, bucket, unbroken, stopped_run, refused):
    bucket.fail("write", f"checkpoints/.*{refused}")
    assert_refused(chs(*tiny_flags(RUN, **SAVE_ALWAYS)), "Could not save a checkpoint")
    bucket.mend()
    assert f"at step {stopped_run[-1]}" in chs(*tiny_flags(RUN)).err
    assert_same_end(RUN, unbroken)
    assert {int(name.split("/")[2]) for name in bucket.names("^run/checkpoints/.")} == set(saved_steps(RUN))


def test_a_workdir_copied_from_a_disk_without_commit_files_is_whole(chs, bucket, unbroken):
    bucket.put_folder("run", unbroken)
    for name in bucket.names("commit_success"):
        del bucket.objects[name]
    assert "at step 18" in chs(*tiny_flags(RUN, epochs=9)).err


@pytest.mark.parametrize("refused", ["record/metadata", "weights/.*d/", "training/_METADATA", "config.json", ""])
@pytest.mark.parametrize("action", ["read", "read|list"])
def test_a_refused_read_is_an_error_and_moves_nothing(chs, bucket, stopped_run, action, refused):
    before = bucket.names("checkpoints")
    bucket.fail(action, refused)
    assert_refused(chs(*tiny_flags(RUN)), "gs://bkt/run")
    assert (bucket.names("checkpoints"), bucket.names("damaged")) == (before, [])


def test_a_read_that_fails_once_is_tried_again(chs, bucket, stopped_run):
    bucket.fail("read", "weights/.*d/", times=1)
    assert f"at step {stopped_run[-1]}" in chs(*tiny_flags(RUN)).err


def test_proven_damage_is_set_aside(chs, bucket, unbroken, stopped_run):
    for name in bucket.names(f"checkpoints/{stopped_run[-1]}/training/.*d/"):
        bucket.put(name, bucket.objects[name][:-9])
    assert f"at step {stopped_run[-2]}" in chs(*tiny_flags(RUN)).err
    assert bucket.names(f"^run/damaged/{stopped_run[-1]}-.*record/metadata")
    assert_same_end(RUN, unbroken)


@pytest.mark.parametrize("model", ["gs://bkt/run", "gs://bkt/run/model"])
def test_a_model_that_may_not_be_read_is_not_called_missing(chs, bucket, unbroken, tmp_path, model):
    bucket.put_folder("run", unbroken)
    bucket.fail("read|list", "")
    assert_refused(chs("predict", save_image(tmp_path / "a.png"), f"--model={model}"), "Could not use", "403")


LISTING_TWICE = """
import sys, tensorstore
from etils import epath
from tfds_builders.common.buckets import names_in, storage_path

if sys.argv[1] == "after the program's own use of epath":
    list(epath.Path("gs://bkt/run").iterdir())
folder = storage_path("gs://bkt/run")
names_in(folder)
tensorstore.KvStore.open("gs://bkt/run/").result().write("new", b"").result()
print(*sorted(names_in(folder)))
"""


@pytest.mark.parametrize("when", ["first", "after the program's own use of epath"])
def test_a_listing_shows_what_others_have_written_since(bucket, when):
    bucket.put("run/old", b"")
    assert subprocess.check_output([sys.executable, "-c", LISTING_TWICE, when], text=True) == "new old\n"


def test_a_refused_log_stops_nothing(chs, bucket, unbroken, monkeypatch):
    monkeypatch.setattr(events, "FLUSH_SECONDS", 0.01)
    bucket.fail("write", "tensorboard")
    assert "Could not log" in chs(*tiny_flags(RUN, log_every_steps=1)).err
    assert_same_end(RUN, unbroken)


def test_each_event_is_uploaded_once(bucket, monkeypatch):
    monkeypatch.setattr(events, "FLUSH_SECONDS", 0.01)
    uploads = []
    bucket.before = lambda action, name: uploads.append(name) if action == "write" else None
    log = events.EventLog(RUN / "tensorboard", first_step=1)
    for step in range(1, 13):
        log.add(step, lambda step=step: scalar("loss", step))
        while log._queued:
            time.sleep(0.01)
    log.close()
    assert len(set(uploads)) == len(uploads) >= 12
    assert logged(RUN) == {"loss": list(range(1, 13))}


def test_a_lease_refuses_while_its_holder_lives_and_outlasts_a_dead_one(chs, bucket):
    bucket.put("run/.lease", b"left by a dead trainer")
    held = lease.Lease(RUN)
    assert held.acquire()
    assert_refused(chs(*tiny_flags(RUN)), "Another trainer is running")
    held.release()
    assert not bucket.names()


def test_of_several_contenders_one_gets_the_lease(bucket):
    contenders, winners = [lease.Lease(RUN) for _ in range(6)], []
    threads = [threading.Thread(target=lambda own=own: own.acquire() and winners.append(own)) for own in contenders]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    (winner,) = winners
    winner.release()


def test_a_trainer_that_has_lost_its_lease_writes_nothing_more(chs, bucket, at_step):
    at_step(6, lambda: bucket.put("run/.lease", b"another trainer"))
    assert_refused(chs(*tiny_flags(RUN, **SAVE_ALWAYS)), "lost its lease")
    assert read_infos(RUN)[-1].step <= 6
    assert bucket.objects["run/.lease"] == b"another trainer"


def own_labels(root):
    for name in "abc":
        save_image(root / f"{name}.jpg")
        write(root / f"{name}.txt", "5 6\n20 30\n")
    return root


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("dataset", "layout"), [("shanghaitech", miniatures.shanghaitech), ("custom_crowd", own_labels)]
)
def test_a_source_on_a_bucket_gives_the_records_of_a_local_one(bucket, tmp_path, dataset, layout, zipped):
    folder = layout(tmp_path / "raw" / "photos")
    shutil.make_archive(folder, "zip", folder)
    bucket.put_folder("raw", folder.parent)
    settings = {"source": "gs://bkt/raw/photos" + ".zip" * zipped, "cache": "gs://bkt/cache", "min_side": 32}
    local = datasets.prepare(dataset, source=f"{folder}{'.zip' * zipped}", cache=tmp_path / "cache", min_side=32)
    remote = datasets.prepare(dataset, **settings)
    assert remote.splits == local.splits
    assert remote.splits["train"][0].read().density.sum() > 0

    bucket.fail("write", "")
    assert datasets.prepare(dataset, **settings).splits == local.splits
    bucket.fail("read|list", "^raw")
    with pytest.raises(InputError, match=r"Could not use .*403"):
        datasets.prepare(dataset, **settings)


@pytest.mark.parametrize("refused", [r"incomplete.*test\.array_record", r"/1\.0\.0/.*test\.array_record"])
def test_preparing_that_was_cut_short_starts_again(chs, bucket, refused):
    command = ["prepare", "--config=demo", "--config.data.datasets=generated_crowds/tiny"]
    bucket.fail("write", refused)
    assert_refused(chs(*command, "--config.data.cache=gs://bkt/cache"), "Could not use gs://bkt/cache")
    bucket.mend()
    assert chs(*command, "--config.data.cache=gs://bkt/cache").status == 0
    assert not bucket.names("incomplete")
