"""The network and its loss. Pure: no files, no downloads, no configs."""
