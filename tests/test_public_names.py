import doctest
import shutil

import jax
import numpy as np
import pytest

import chs_jax
from chs_jax.config.defaults import default_config
from chs_jax.model.network import normalise
from chs_jax.weights.folder import write_model
from chs_jax.weights.locate import open_model
from tests.helpers import crowd

NAMES = {name: getattr(chs_jax, name) for name in chs_jax.__all__}
NAMES |= {own.__name__: own for own in (default_config, normalise, open_model, write_model)}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch, demo_run):
    monkeypatch.chdir(tmp_path)
    crowd()[0].save("photo.jpg")
    shutil.copytree(demo_run, "runs/demo")
    known = {"chs_jax": chs_jax, "jax": jax, "jnp": jax.numpy, "np": np, name: NAMES[name]}
    examples = doctest.DocTestParser().get_doctest(NAMES[name].__doc__, known, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert (failed, attempted > 0) == (0, True)
