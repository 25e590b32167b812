import torch

from dmp_training.engine.token_cache import TokenCache
from dmp_training.engine.weights import load_network


def test_changed_encoder_weights_invalidate_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(TokenCache, "_create_runner", lambda *_: None)
    network = load_network("shipped")[0]
    color = torch.randint(256, (1, 3, 64, 96), dtype=torch.uint8)
    before = TokenCache(network, tmp_path)(color)
    network.vit.model.blocks[3].mlp.fc2.weight.mul_(2)
    after = TokenCache(network, tmp_path)(color)
    assert not torch.allclose(after, before, atol=0.1)
    assert torch.allclose(after, network.vit(network.normalise_color(color)), atol=0.1)
