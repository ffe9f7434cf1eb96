import pytest

from chs_jax.weights.authors import authors_network
from tests.helpers import EXPECTED, relative_error
from tests.reference import seeded

torch = pytest.importorskip("torch")


def seeded_peer():
    from benchmarks.peer import PeerNet

    network = PeerNet(authors_network(4).clone(dropout=0.0))
    network.load_state_dict({name: torch.from_numpy(tensor) for name, tensor in seeded.state_dict().items()})
    return network


@pytest.mark.slow
def test_the_pytorch_peer_matches_the_oracle():
    from benchmarks.peer import peer_loss

    network = seeded_peer()
    with torch.no_grad():
        conv, transformer = network.eval()(torch.from_numpy(seeded.images(1, 107, 150)).permute(0, 3, 1, 2))
        assert relative_error(conv.numpy(), EXPECTED["eval/stride4/107x150/conv"]) < 1e-4
        assert relative_error(transformer.numpy(), EXPECTED["eval/stride4/107x150/tran"]) < 1e-4
        maps = network.train()(torch.from_numpy(seeded.images(2, 96, 96)).permute(0, 3, 1, 2))
    target = torch.from_numpy(seeded.density(2, 96, 96).reshape(2, 24, 4, 24, 4).sum((2, 4)))
    assert float(peer_loss(*maps, target, progress=0.5)) == pytest.approx(EXPECTED["train/losses"][0], rel=1e-4)


@pytest.mark.slow
def test_the_tuned_peer_matches_the_oracle_as_closely_as_bfloat16_allows():
    network = seeded_peer().eval().to(memory_format=torch.channels_last)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        maps = network(torch.from_numpy(seeded.images(1, 107, 150)).permute(0, 3, 1, 2))
    for density, head in zip(maps, ("conv", "tran"), strict=True):
        assert relative_error(density.numpy(), EXPECTED[f"eval/stride4/107x150/{head}"]) < 5e-2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bundled", "accurate"])
def test_a_shipped_model_s_peer_counts_as_it_does(name, optimising_compiler):
    from benchmarks import contenders

    job = contenders.Job("predict", name, size_hw=(640, 640))
    count = contenders.ours(job, "float32")()
    assert count > 10
    assert contenders.pytorch(job, "as written")() == pytest.approx(count, rel=1e-3)
