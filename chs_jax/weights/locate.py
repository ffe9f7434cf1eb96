"""Opens whatever a user names as a model."""

from etils import epath

from chs_jax.weights.folder import DESCRIPTION_FILE, Model, read_model
from chs_jax.weights.workdir import CHECKPOINTS, read_selected
from tfds_builders.errors import InputError

BUNDLED = epath.Path(__file__).parent / "bundled"


def open_model(path: epath.PathLike | None) -> Model:
    """Reads a model folder, or the selected checkpoint of a workdir. None and "bundled" mean the model that ships."""
    if path is None or path == "bundled":
        return read_model(BUNDLED)
    folder = epath.Path(path).expanduser()
    if folder.is_dir():
        if (folder / DESCRIPTION_FILE).exists():
            return read_model(folder)
        if (folder / CHECKPOINTS).exists():
            record, variables = read_selected(folder)
            return Model.from_description(record.model, variables, folder)
        if (folder / "model" / DESCRIPTION_FILE).exists():  # A finished run whose checkpoints were cleared away.
            return read_model(folder / "model")
    if folder.suffix.lower() in (".pth", ".pt", ".tar"):
        raise InputError(f"{folder} is named like a PyTorch checkpoint. Make a model folder of it with `chs convert`.")
    raise InputError(
        f"{folder} is not a model. Give a workdir, which holds {CHECKPOINTS}/, "
        f"or a model folder, which holds {DESCRIPTION_FILE}."
    )
