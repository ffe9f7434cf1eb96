"""TFDS builders for crowd counting. Importing a data set's package registers it; nothing here needs JAX."""
