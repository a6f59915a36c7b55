"""The encoder that skips padding is checked against transformers' own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModel

from hf_fewprompt.model.packed_encoder import BERT_LIKE, can_pack, encode

LAYERS = 3
lengths = st.lists(st.integers(2, 9), min_size=1, max_size=6)


@pytest.fixture(scope="module", params=[*BERT_LIKE, "albert"])
def encoder(request):
    shape = {"hidden_size": 8, "num_hidden_layers": LAYERS, "num_attention_heads": 2, "intermediate_size": 12}
    config = AutoConfig.for_model(request.param, vocab_size=20, initializer_range=0.5, **shape)
    return AutoModel.from_config(config).eval().requires_grad_(False)


def batch_of(encoder, lengths):
    is_real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    ids = torch.randint(3, 20, is_real.shape).masked_fill(~is_real, encoder.config.pad_token_id)
    return ids, is_real, encoder(ids, attention_mask=is_real.long(), output_hidden_states=True).hidden_states


@given(lengths=lengths, keeps_all=st.booleans())
def test_the_real_tokens_get_the_stock_states(encoder, lengths, keeps_all):
    ids, is_real, expected = batch_of(encoder, lengths)
    found = encode(encoder, {"input_ids": ids}, is_real, output_hidden_states=keeps_all)
    for own, stock in zip(found.hidden_states or found[:1], expected if keeps_all else expected[-1:], strict=True):
        assert torch.allclose(own[is_real], stock[is_real], atol=1e-4)
    places = torch.tensor([[length - 1, 0] for length in lengths])
    at_places = encode(encoder, {"input_ids": ids}, is_real, places, output_hidden_states=keeps_all)[0]
    assert torch.allclose(at_places, expected[-1][torch.arange(len(ids))[:, None], places], atol=1e-4)


@pytest.mark.parametrize("encoder", ["bert"], indirect=True)
@given(rows=st.lists(st.tuples(st.integers(2, 9), st.integers(1, LAYERS)), min_size=1, max_size=6))
def test_a_row_that_stops_is_read_no_further_and_changes_no_other(encoder, rows):
    lengths, depths = torch.tensor(rows).T
    ids, is_real, expected = batch_of(encoder, lengths.tolist())

    def stop_after(done):
        def goes_on(means):
            stock = (expected[done] * is_real[..., None]).sum(1) / lengths[:, None]
            assert torch.allclose(means[depths >= done], stock[depths >= done], atol=1e-4)
            return depths > done

        return goes_on

    read, goes_through = [], depths == LAYERS
    with encoder.encoder.layer[-1].output.register_forward_hook(lambda *call: read.append(len(call[-1]))):
        found = encode(encoder, {"input_ids": ids}, is_real, None, {done: stop_after(done) for done in (1, 2)})[0]
    wanted = is_real & goes_through[:, None]
    assert torch.allclose(found[wanted], expected[-1][wanted], atol=1e-4)
    assert read == [wanted.sum()] if goes_through.any() else read[0] in lengths


def in_training(**dropouts):
    shape = {"hidden_size": 8, "num_hidden_layers": LAYERS, "num_attention_heads": 2, "intermediate_size": 12}
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, **dropouts}
    config = AutoConfig.for_model("bert", vocab_size=20, initializer_range=0.5, **shape, **rates)
    return AutoModel.from_config(config, add_pooling_layer=False).double().train()


@given(lengths=lengths)
def test_training_gets_the_stock_gradients(lengths):
    ids, is_real, expected = batch_of(encoder := in_training(), lengths)
    places, weights = torch.tensor(lengths)[:, None] - 1, list(encoder.parameters())
    found = (
        encode(encoder, {"input_ids": ids}, is_real, places)[0],
        expected[-1][torch.arange(len(ids))[:, None], places],
    )
    own, stock = (torch.autograd.grad(states.sin().sum(), weights) for states in found)
    assert can_pack(encoder)
    torch.testing.assert_close(own, stock)


@pytest.mark.parametrize("rate", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_each_dropout_acts_in_training_alone(rate):
    ids, is_real, _ = batch_of(encoder := in_training(**{rate: 0.5}), [9, 4])
    for trains in (True, False):
        first, second = (encode(encoder.train(trains), {"input_ids": ids}, is_real)[0] for _ in range(2))
        assert torch.equal(first, second) != trains


def test_gradient_checkpointing_runs_each_layer_again():
    ids, is_real, _ = batch_of(encoder := in_training(), [9, 4])
    encoder.gradient_checkpointing_enable()
    calls = []
    encoder.encoder.layer[0].intermediate.register_forward_pre_hook(lambda *call: calls.append(call))
    encode(encoder, {"input_ids": ids}, is_real)[0].sum().backward()
    assert len(calls) == 2
