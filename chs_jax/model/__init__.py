"""What the network is: its layers, its encoders and its loss. No files, no configs, and nothing about the host."""
