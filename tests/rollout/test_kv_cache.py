import pytest
import torch

from hamo.rollout.engines import kv_cache
from hamo.rollout.engines.kv_cache import History, attention
from tests.rollout.test_products import DEVICE, plain_attention

LAYERS = 3


def flash_by_definition(query, key, value, query_starts, key_starts, most_queries, most_keys, **options):
    """The kernel has no build for CPUs. On the `meta` device torch still checks the call."""
    parts = [
        part.transpose(0, 1)[None].split(starts.diff().tolist(), 2)
        for part, starts in ((query, query_starts), (key, key_starts), (value, key_starts))
    ]
    assert (most_queries, most_keys) == (query_starts.diff().max(), key_starts.diff().max())
    assert options["is_causal"] and options["scale"] == 0.25
    tensors = (each.to("meta") for each in (query, key, value, query_starts, key_starts))
    torch.ops.aten._flash_attention_forward.default(*tensors, most_queries, most_keys, **options)
    return (torch.cat([plain_attention(*one) for one in zip(*parts, strict=True)], 2)[0].transpose(0, 1),)


@pytest.mark.parametrize("together", [False, True])
def test_passes_over_several_histories_equal_attention_over_each_whole(together, monkeypatch):
    if DEVICE == "cpu":
        flash_by_definition.default = torch.ops.aten._flash_attention_forward.default
        monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_by_definition)
    monkeypatch.setattr(kv_cache, "has_flash", lambda _: together)
    torch.manual_seed(0)
    wholes = [[torch.randn(LAYERS, heads, 400, 16).bfloat16() for heads in (6, 2, 2)] for _ in range(3)]
    histories = [
        History(None, [], torch.empty(LAYERS, 2, 2, 0, 16, dtype=torch.bfloat16, device=DEVICE)) for _ in "abc"
    ]
    for sizes in ([70, 1, 5], [1, 1, 1], [3, 300, 1], [1, 1, 1]):
        attend = attention(histories, sizes)
        for history, size in zip(histories, sizes, strict=True):
            history.tokens += [0] * size
        for layer in range(LAYERS):
            seen = [[p[layer, None, :, : len(h.tokens)] for p in w] for h, w in zip(histories, wholes, strict=True)]
            new = [[part[:, :, -size:] for part in parts] for parts, size in zip(seen, sizes, strict=True)]
            found = attend(layer, *(torch.cat(parts, 2).to(DEVICE) for parts in zip(*new, strict=True)), 0.25)
            for ours, parts in zip(found.cpu().split(sizes, 2), seen, strict=True):
                expected = plain_attention(*(part.double() for part in parts))[:, :, -ours.shape[2] :]
                assert (ours - expected).norm() <= 2e-2 * expected.norm()
