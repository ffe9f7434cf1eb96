"""NWPU-Crowd. Needs a GPU or TPU.

    python main.py --config=configs/nwpu.py

The paper has no run on it, so these are its settings for UCF-QNRF. The test labels are hidden: the run ends by
scoring the validation split, and `chs evaluate --submission` writes the file for the benchmark's server.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("nwpu_crowd",)
    config.model.stride = 4
    config.loss.max_noise_ratio = 0.05
    config.loss.max_blend = 0.5
    return config
