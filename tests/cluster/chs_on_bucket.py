"""main.py, for the stand-in bucket."""

import os
import runpy
from pathlib import Path

from orbax.checkpoint._src.path import gcs_utils

from tfds_builders.common import lease


def adapt():
    # Orbax would look for credentials in order to ask what kind of bucket this is.
    gcs_utils._get_bucket_info = lambda name: gcs_utils._BucketInfo()
    lease.RENEWAL_SECONDS = float(os.environ.get("CHS_TEST_RENEWAL_SECONDS", lease.RENEWAL_SECONDS))


if __name__ == "__main__":
    adapt()
    runpy.run_path(str(Path(__file__).parents[2] / "main.py"), run_name="__main__")
