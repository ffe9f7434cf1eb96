"""With images.py, the base that the builders and their users share. It imports neither TFDS nor any builder."""
