"""The names of all that a training run keeps in its workdir. docs/training.md says what each holds."""

CHECKPOINTS, DAMAGED = "checkpoints", "damaged"
MODEL_FOLDER, TENSORBOARD = "model", "tensorboard"
CONFIG_FILE, RESULTS_FILE = "config.json", "results.json"
START_FILE, REHEARSAL_FILE = "start.json", "rehearsal.safetensors"
LOCK_FILE, TOKEN_FILE = ".lock", ".token"
