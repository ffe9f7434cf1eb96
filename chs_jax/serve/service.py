"""The models that a server offers, and the bounded queue in front of them."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from fastapi import HTTPException

from chs_jax.predict.counter import Counter
from chs_jax.weights.locate import SHIPPED, open_model
from tfds_builders.common.errors import InputError

MAX_REQUESTS = 32
# What a request calls the model that `--model` gave as a folder. Its path is not for clients to see.
OWN_MODEL = "custom"


class Service:
    """The default model is loaded at once, and the shipped ones when they are first asked for."""

    def __init__(self, model: str | None = None, precision: str = "auto", encoder_weights: str | None = None) -> None:
        self.default = OWN_MODEL if model and model not in SHIPPED else model or "bundled"
        self.models = {name: open_model(name) for name in SHIPPED}
        self.models |= {OWN_MODEL: open_model(model)} if self.default == OWN_MODEL else {}
        self._precision, self._encoder_weights = precision, encoder_weights
        self._counters = {self.default: self._load(self.default)}
        self._loading = threading.Lock()
        self._workers = ThreadPoolExecutor(self._counters[self.default].threads)
        self.requests = 0

    @contextlib.contextmanager
    def admitted(self) -> Iterator[None]:
        """A place in the queue, taken before the body is read. For the event loop's thread alone."""
        if self.requests >= MAX_REQUESTS:
            raise HTTPException(
                503, f"The server is busy with {MAX_REQUESTS} requests. Try again.", {"Retry-After": "1"}
            )
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    async def counter(self, name: str | None) -> Counter:
        name = name or self.default
        if name not in self.models:
            raise InputError(f"model must be one of {', '.join(self.models)}.")
        return self._counters.get(name) or await asyncio.to_thread(self._load_once, name)

    async def run[Answer](self, work: Callable[[], Answer]) -> Answer:
        return await asyncio.wrap_future(self._workers.submit(work))

    def _load_once(self, name: str) -> Counter:
        with self._loading:
            try:
                self._counters[name] = self._counters.get(name) or self._load(name)
            except InputError as error:
                raise HTTPException(503, str(error)) from error
        return self._counters[name]

    def _load(self, name: str) -> Counter:
        return Counter(self.models[name].with_encoder(self._encoder_weights), precision=self._precision)
