import itertools

import pytest
import torch

from hf_fewprompt import FewPromptConfig
from hf_fewprompt.model.adaptive_prompt import AdaptivePrompt, snap_to_tokens
from hf_fewprompt.model.hybrid_encoder import BiaffineAttention, SelfAttention

from .. import tiny


def test_biaffine_attention_matches_a_double_loop():
    layer, states = BiaffineAttention(width=5, relations=3, dropout=0.3).eval(), torch.randn(4, 5)
    heads, dependents = layer.head(states), layer.dependent(states)
    scores, outputs = torch.zeros(4, 4, 3), torch.zeros(4, 5)
    for i, j in itertools.product(range(4), repeat=2):
        for k in range(3):
            linear = layer.linear.weight[k] @ torch.cat([heads[i], dependents[j]]) + layer.linear.bias[k]
            scores[i, j, k] = heads[i] @ layer.bilinear[k] @ dependents[j] + linear
        for k, share in enumerate(scores[i, j].softmax(0)):
            outputs[i] += share * (layer.values[k] @ states[j]) / 4
    assert torch.allclose(layer.scores(states), scores, atol=1e-5)
    assert torch.allclose(layer(states), outputs, atol=1e-5)


def test_self_attention_matches_torchs():
    layer, states = SelfAttention(6), torch.randn(4, 6)
    expected = torch.nn.functional.scaled_dot_product_attention(*layer.project(states)[None].chunk(3, -1))[0]
    assert torch.allclose(layer(states), expected, atol=1e-5)


@pytest.mark.parametrize("bilinear", [False, True])
def test_the_adaptive_layer_matches_a_loop_over_the_unpadded_text(bilinear):
    sizes = {"template": "{text} {adaptive:3} {mask}", "prompt_hidden_size": 4, "adaptive_layers": 1}
    config = FewPromptConfig(**sizes, adaptive_attention="bilinear" if bilinear else "dot", token_ids={"neutral": 0})
    layer = tiny.perturb(AdaptivePrompt(config, 6, 0))
    embeddings = torch.randn(1, 5, 6)
    states = layer.encoder(layer.narrow(embeddings[0, :3]))[0]
    matrix = layer.bilinear.weight if bilinear else torch.eye(4)
    previous, context, memory, expected = torch.zeros(4), states[-1], (states[-1], torch.zeros(4)), []
    for _ in range(3):
        memory = layer.decoder[0](torch.cat([previous, context]), memory)
        previous = memory[0]
        weights = torch.stack([state @ matrix @ previous for state in states]).softmax(0)
        context = sum(weight * state for weight, state in zip(weights, states, strict=True))
        expected.append(layer.output(torch.cat([previous, context, previous + context, previous * context])))
    assert torch.allclose(layer.write(embeddings, torch.arange(5)[None] < 3)[0], torch.stack(expected), atol=1e-5)


def test_vocabulary_output_is_a_real_token_and_has_a_gradient():
    vocabulary = torch.randn(9, 6)
    vectors = (vocabulary[[2, 7]] + 0.05 * torch.randn(2, 6)).requires_grad_()
    snapped = snap_to_tokens(vectors, vocabulary)
    snapped.square().sum().backward()
    assert torch.allclose(snapped, vocabulary[[2, 7]], atol=1e-6)
    assert vectors.grad.abs().sum() > 0


def test_with_vocabulary_output_the_lm_reads_the_tokens_that_are_shown(make_model):
    model = tiny.perturb(make_model(template="{adaptive:2} {mask} {text}", adaptive_output="vocabulary"))
    ids = model.processor.tokenizer.convert_tokens_to_ids([tokens[0] for tokens in model.nearest_tokens("love it")])
    embeddings = tiny.embeddings(model, "love it")
    assert torch.allclose(embeddings[0, 1:3], model.get_input_embeddings().weight[ids], atol=1e-5)


def test_the_arrangements_differ_only_in_what_biaffine_attention_reads(make_model):
    def soft_vectors(**options):
        model = tiny.perturb(make_model(template="{soft:2} how {text} {mask}", **options))
        return tiny.embeddings(model, "a")[0, 1:3]

    assert not torch.allclose(soft_vectors(), soft_vectors(attention_arrangement="parallel"), atol=1e-6)
    for off in ({"use_self_attention": False}, {"use_biaffine": False}):
        assert torch.equal(soft_vectors(**off), soft_vectors(attention_arrangement="parallel", **off))


def test_soft_tokens_depend_on_the_fixed_words_and_not_on_the_text(make_model):
    first, second = (
        tiny.perturb(make_model(template=f"{{soft:1}} {word} {{text}} {{mask}}")) for word in ("how", "the")
    )
    (one, same), (other, _) = (tiny.embeddings(m, ["a", "love it"])[:, 1] for m in (first, second))
    assert torch.equal(one, same)
    assert not torch.allclose(one, other, atol=1e-6)
