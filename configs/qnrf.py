"""UCF-QNRF, with the paper's settings. Needs a GPU or TPU.

    python main.py --config=configs/qnrf.py

Published: MAE 83.4, RMSE 144.9.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("ucf_qnrf",)
    config.model.stride = 4
    config.loss.max_noise_ratio = 0.05
    config.loss.max_blend = 0.5
    return config
