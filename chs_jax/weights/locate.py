"""Opens whatever a user names as a model."""

from etils import epath

from chs_jax.weights.checkpoint import read_selected
from chs_jax.weights.folder import DESCRIPTION_FILE, Model, read_model
from chs_jax.weights.workdir import CHECKPOINTS, MODEL_FOLDER
from tfds_builders.common.buckets import is_remote, names_in, storage_errors, storage_path
from tfds_builders.common.errors import InputError

# The models that ship with the package.
BUNDLED = epath.Path(__file__).parent / "bundled"
SHIPPED = {"bundled": BUNDLED, "accurate": BUNDLED.parent / "accurate"}


def open_model(path: epath.PathLike | None) -> Model:
    """Reads a model folder, or the selected checkpoint of a workdir. A name in `SHIPPED` comes first. None: "bundled".

    >>> open_model("bundled").network.stride
    8
    """
    if path is None or path in SHIPPED:
        return read_model(SHIPPED[str(path or "bundled")])
    folder = storage_path(path) if is_remote(path) else epath.Path(path).expanduser()
    with storage_errors(folder):
        names = names_in(folder)
        if DESCRIPTION_FILE in names:
            return read_model(folder)
        if CHECKPOINTS in names:
            info, variables = read_selected(folder)
            return Model.from_description(info.model, variables, folder)
        if DESCRIPTION_FILE in names_in(folder / MODEL_FOLDER):  # A finished run whose checkpoints were cleared away.
            return read_model(folder / MODEL_FOLDER)
    if folder.suffix.lower() in (".pth", ".pt", ".tar"):
        raise InputError(f"{folder} is named like a PyTorch checkpoint. Make a model folder of it with `chs convert`.")
    raise InputError(
        f"{folder} is not a model. Give {' or '.join(SHIPPED)}, a workdir, which holds {CHECKPOINTS}/, "
        f"or a model folder, which holds {DESCRIPTION_FILE}."
    )
