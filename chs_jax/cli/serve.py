"""chs serve"""

import argparse
import importlib.util
import logging
import socket

from tfds_builders.common.errors import InputError

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "python_multipart", "uvicorn"))):
        raise InputError("Serving needs the `serve` extra: run `pip install fastapi python-multipart uvicorn`.")
    import uvicorn

    from chs_jax.serve.app import make_app
    from chs_jax.serve.guards import OwnNames
    from chs_jax.serve.service import Service

    with _listener(flags.host, flags.port) as listener:
        address, port = listener.getsockname()[:2]
        own_names = OwnNames.of(address, [flags.host, *flags.allow_host])
        app = make_app(Service(flags.model, flags.precision, flags.encoder_weights), own_names)
        if own_names.is_open:
            log.warning("Other machines can reach this server. It asks for no password, and encrypts nothing.")
        log.info("Open this in a browser. Ctrl-C stops the server.")
        print(f"http://{f'[{address}]' if ':' in address else address}:{port}/", flush=True)
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=10)
        uvicorn.Server(config).run([listener])


def _listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}: {error.strerror}. Choose another --port or --host.") from error
    # Connections inherit this. Without it, each small answer would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
