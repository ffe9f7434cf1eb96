"""The second stage of the bundled model: it goes on from `compact`, on many kinds of scene and on pictures of nobody.

    python main.py --config=configs/scenes.py --config.data.source=DOWNLOADS

The network, the crop and the loss are the starting model's. docs/datasets.md lists the downloads.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config

# Crops of each image in an epoch.
MIXTURE = {
    "shanghaitech/part_a": 3.0,
    "shanghaitech/part_b": 1.2,
    "scut_head": 0.1,
    "beijing_brt": 0.06,
    "hard_hats": 0.08,
    "coco_sample": 1.0,
    "flower_photos": 0.08,
    "textures": 0.12,
}


def get_config() -> ConfigDict:
    config = default_config()
    config.init_from = "runs/compact"
    config.data.datasets = tuple(MIXTURE)
    config.data.weights = tuple(MIXTURE.values())
    config.data.min_scale = 0.6
    config.data.max_scale = 1.6
    config.data.grey_probability = 0.08
    config.data.light_probability = 0.15
    config.data.blur_probability = 0.1
    config.data.compression_probability = 0.1
    config.data.blank_probability = 0.01
    config.data.person_probability = 0.5
    config.optimizer.rule = "muon"
    config.optimizer.learning_rate = 7e-4
    config.optimizer.final_rate_ratio = 0.02
    config.optimizer.l2 = 0.0
    config.optimizer.warmup_epochs = 0.2
    config.optimizer.max_gradient_norm = 1.0
    config.optimizer.average_decay = 0.998
    config.batch_size = 6
    config.epochs = 9
    config.eval_every_epochs = 9
    return config
