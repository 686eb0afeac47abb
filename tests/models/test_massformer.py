import torch

from hsibench.models.massformer import MemoryAttention, pool_memory


def test_pool_memory_gives_means_then_maxima_along_the_tokens():
    memory = pool_memory(torch.arange(16.0).view(1, 16, 1))
    assert memory.flatten().tolist() == [1, 4, 7, 10, 13, 6, 11]


def test_memory_attention_uses_one_projection_as_keys_and_values():
    attention = MemoryAttention(16, dropout=0.0, class_token_only=False)
    tokens, memory = torch.randn(2, 5, 16), torch.randn(2, 3, 16)
    projected = attention.memory(memory)
    q = attention.query(tokens).view(2, 5, 8, 2)
    k = torch.cat([attention.key(tokens), projected], 1).view(2, 8, 8, 2)
    v = torch.cat([attention.value(tokens), projected], 1).view(2, 8, 8, 2)
    weights = (torch.einsum("nqhd,nkhd->nhqk", q, k) / 2**0.5).softmax(-1)
    expected = attention.out(torch.einsum("nhqk,nkhd->nqhd", weights, v).flatten(2))
    for training in (True, False):
        torch.testing.assert_close(attention.train(training)(tokens, tokens, memory), expected)
