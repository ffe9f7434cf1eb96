"""A tiny CHS-Net on generated crowds. Needs no download and no accelerator.

    python main.py --config=configs/demo.py

Takes about a minute on two cores.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("generated_crowds",)
    config.data.sigma = 4.0
    config.data.min_side = 128
    config.data.crop = 96
    config.model.encoder = "vgg16_bn"
    config.model.stride = 4
    config.model.encoder_widths = (8, 16, 24, 32, 32)
    config.model.encoder_depths = (1, 1, 1, 1, 1)
    config.model.head_depth = 1
    config.model.feedforward_width = 64
    config.model.regressor_widths = (16, 16)
    config.encoder_weights = "random"
    config.optimizer.learning_rate = 2e-3
    config.epochs = 40
    return config
