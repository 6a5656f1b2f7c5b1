import json
import string

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.featurizers.server import serve_endpoint


@pytest.fixture
def server():
    with serve_endpoint() as mock_server:
        yield mock_server


def build_letter_tokenizer():
    letters = [*string.ascii_lowercase, *string.digits]
    words = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = Tokenizer(models.WordPiece({word: index for index, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    return tokenizer


@pytest.fixture
def bert_factory(tmp_path):
    """Writes a sentence-transformers directory with one layer and one token per letter, without importing torch."""

    def save_bert(seed=0, name="bert"):
        directory, rng = tmp_path / name, np.random.default_rng(seed)
        (directory / "pool").mkdir(parents=True, exist_ok=True)
        layer = {f"attention.{part}": (16, 16) for part in ("self.query", "self.key", "self.value", "output.dense")}
        layer |= {"intermediate.dense": (32, 16), "output.dense": (16, 32)}
        layer |= {"attention.output.LayerNorm": (16,), "output.LayerNorm": (16,)}
        modules = {f"encoder.layer.0.{part}": shape for part, shape in layer.items()} | {"embeddings.LayerNorm": (16,)}
        shapes = {f"{module}.weight": shape for module, shape in modules.items()}
        shapes |= {f"{module}.bias": shape[:1] for module, shape in modules.items()}
        for table, rows in {"word": 76, "position": 64, "token_type": 2}.items():
            shapes[f"embeddings.{table}_embeddings.weight"] = (rows, 16)
        weights = {part: rng.standard_normal(shape, np.float32) / 2 for part, shape in shapes.items()}
        save_file(weights, directory / "model.safetensors")
        build_letter_tokenizer().save(str(directory / "tokenizer.json"))
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
        files = {
            "config.json": {"model_type": "bert", "vocab_size": 76, "max_position_embeddings": 64, **sizes},
            "sentence_bert_config.json": {"max_seq_length": 48},
            "pool/config.json": {"pooling_mode": "mean", "embedding_dimension": 16},
            "modules.json": [
                {"name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
                {"name": "1", "path": "pool", "type": "sentence_transformers.models.Pooling"},
            ],
        }
        for file, content in files.items():
            (directory / file).write_text(json.dumps(content))
        return directory

    return save_bert


@pytest.fixture
def bert(bert_factory):
    return str(bert_factory())


@pytest.fixture
def transformer_factory(tmp_path):
    """Saves a small transformers model of any architecture, with random weights, and returns its directory."""

    def save_transformer(model_type, head="AutoModel", **settings):
        import torch
        import transformers

        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 32}
        tokens = {"vocab_size": 76, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
        config = transformers.AutoConfig.for_model(model_type, **sizes, **tokens, **settings)
        model = getattr(transformers, head).from_config(config)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
        model.save_pretrained(tmp_path / model_type)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=build_letter_tokenizer(), pad_token="[PAD]")
        tokenizer.save_pretrained(tmp_path / model_type)
        return str(tmp_path / model_type)

    return save_transformer
