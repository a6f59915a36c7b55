"""Tiny random backbones with real tokenizers, and rows that they can learn."""

import json
import random
import string

import torch
import transformers
from PIL import Image
from tokenizers import ByteLevelBPETokenizer

from hf_fewprompt.model.prompt_layout import lay_out

FAMILIES = ("bert", "albert", "roberta", "distilbert", "modernbert")
LABELS = ["negative", "positive"]
WORDS = """the a it was is how this about topic i feel and but very not terrible bad okay good great love hate screen
battery life food service film book phone sport money music hello""".split()  # noqa: SIM905
CHINESE = "很好差平烂棒不满意总体真这是关于的类别我感到屏幕电池。！，："
MIXED_TEMPLATE = "{soft:1} {image:2} how {mask}. {adaptive:2} {text} {sep} {aspect} {soft:2} was {mask}."
_CORPUS = [f" {word} {word.title()}" for word in WORDS] * 20 + [
    string.ascii_lowercase + string.punctuation + "0123456789"
]


def _tokenizer(family):
    if family in ("bert", "distilbert"):
        characters = [*string.ascii_lowercase, *string.digits]
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        pieces = dict.fromkeys(
            [*special, *WORDS, *characters, *(f"##{c}" for c in characters), *string.punctuation, *CHINESE]
        )
        tokenizer_class = transformers.BertTokenizer if family == "bert" else transformers.DistilBertTokenizer
        return tokenizer_class(vocab={piece: index for index, piece in enumerate(pieces)})
    if family == "albert":
        special = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]
        singles = ["▁", *string.ascii_lowercase, *string.digits, *string.punctuation]
        scored = [(piece, 0.0) for piece in special] + [(f"▁{word}", -3.0) for word in WORDS]
        return transformers.AlbertTokenizer(vocab=scored + [(piece, -8.0) for piece in singles])
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(
        _CORPUS, 600, show_progress=False, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    )
    model = json.loads(trained.to_str())["model"]
    tokenizer = transformers.RobertaTokenizer(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]])
    if family == "roberta":
        return tokenizer
    # ModernBERT has the generic tokenizer class, which keeps whatever its file says.
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer,
        model_input_names=["input_ids", "attention_mask"],
        **tokenizer.special_tokens_map,
    )


def save_backbone(family, folder, seed=0):
    torch.manual_seed(seed)
    tokenizer = _tokenizer(family)
    tokenizer.model_max_length = 128
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    start, sep = tokenizer.cls_token_id, tokenizer.sep_token_id
    particular = {
        "albert": {**shape, "embedding_size": 16, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
        "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48},
        "modernbert": {**shape, "bos_token_id": start, "cls_token_id": start, "eos_token_id": sep, "sep_token_id": sep},
    }
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=130,
        initializer_range=0.2,
        **particular.get(family, shape),
    )
    model = transformers.AutoModelForMaskedLM.from_config(config)
    # Nearly even attention lets the mask see every word, so that a few steps can teach it something.
    for name, parameter in model.named_parameters():
        if any(part in name for part in ("query", "q_lin", "position_embeddings")):
            parameter.data *= 0.2
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_sentence_backbone(folder):
    """In the layout of sentence-transformers. Its name says that it wants a prefix."""
    torch.manual_seed(1)
    tokenizer = _tokenizer("bert")
    shape = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=130, **shape)
    folder = folder / "tiny-e5"
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    (folder / "modules.json").write_text(json.dumps([{"path": ""}, {"path": "1_Pooling"}]))
    return str(folder)


def save_image_backbone(folder, architecture="test_resnet"):
    torch.manual_seed(0)
    pretrained = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3, "crop_pct": 0.9}
    config = transformers.TimmWrapperConfig(architecture=architecture, pretrained_cfg=pretrained, num_labels=3)
    transformers.TimmWrapperForImageClassification(config).save_pretrained(folder)
    return str(folder)


def save_image_text_model(folder, family="siglip"):
    torch.manual_seed(2)
    tokenizer = _tokenizer("bert")
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    tokens = {"pad_token_id": 0, "bos_token_id": tokenizer.cls_token_id, "eos_token_id": tokenizer.sep_token_id}
    config = transformers.AutoConfig.for_model(
        family,
        text_config={**shape, **tokens, "vocab_size": len(tokenizer), "max_position_embeddings": 32},
        vision_config={**shape, "image_size": 16, "patch_size": 8},
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if family == "siglip":
        processor = transformers.SiglipImageProcessor(size={"height": 16, "width": 16})
    else:
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16})
    processor.save_pretrained(folder)
    return str(folder)


def rows(count=16, labels=LABELS, seed=0):
    """The label follows from one word: "hate", "love" or "music", in the order of `labels`."""
    chance = random.Random(seed)

    def row(index):
        words = [*chance.choices(["the", "film", "book", "phone", "food"], k=chance.randint(1, 3))]
        return {"text": " ".join([*words, *[["hate", "love", "music"][index]] * 2]), "label": labels[index]}

    return [row(index % len(labels)) for index in range(count)]


def photo(colour, seed=0, size=(40, 36)):
    noise = Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))
    return Image.blend(Image.new("RGB", size, colour), noise, 0.2)


def perturb(model, seed=1):
    """Moves every trained tensor off its neutral start, as training would."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn(parameter.shape, generator=generator).to(parameter.device)
    return model


def embeddings(model, *inputs):
    """What the masked LM reads."""
    batch = model.with_image_features(model.batch_of(**model.processor(*inputs).to(model.device)))
    return model.prompt.embed(lay_out(model.config, batch), model.get_input_embeddings(), batch)


def logits(model, *inputs):
    with torch.no_grad():
        return model.eval()(**model.processor(*inputs).to(model.device)).logits.cpu()
