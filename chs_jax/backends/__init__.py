"""How a device computes the network: faster `Arithmetic` for the same function, and the choice among them."""
