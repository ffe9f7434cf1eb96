"""The second stage of the accurate model: it goes on from `accurate`, and learns low-rank updates of the encoder too.

    python main.py --config=configs/adapted.py --config.data.source=DOWNLOADS

The heads, the crop and the loss are the starting model's. docs/datasets.md lists the downloads.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config

# Crops of each image in an epoch.
MIXTURE = {
    "shanghaitech/part_a": 2.0,
    "shanghaitech/part_b": 0.8,
    "scut_head": 0.03,
    "beijing_brt": 0.02,
    "hard_hats": 0.025,
    "coco_sample": 0.25,
    "flower_photos": 0.02,
    "textures": 0.025,
}


def get_config() -> ConfigDict:
    config = default_config()
    config.init_from = "runs/accurate"
    config.data.datasets = tuple(MIXTURE)
    config.data.weights = tuple(MIXTURE.values())
    config.data.min_scale = 0.6
    config.data.max_scale = 1.8
    config.data.grey_probability = 0.08
    config.data.light_probability = 0.15
    config.data.blur_probability = 0.1
    config.data.compression_probability = 0.1
    config.data.blank_probability = 0.005
    config.data.person_probability = 0.6
    config.model.adapter_rank = 16
    config.model.feature_dropout = 0.0
    config.optimizer.rule = "muon"
    config.optimizer.learning_rate = 5e-4
    config.optimizer.final_rate_ratio = 0.02
    config.optimizer.l2 = 0.0
    config.optimizer.warmup_epochs = 0.3
    config.optimizer.max_gradient_norm = 1.0
    config.optimizer.average_decay = 0.995
    config.batch_size = 8
    config.epochs = 7
    config.eval_every_epochs = 7
    return config
