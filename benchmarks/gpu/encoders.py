"""A random encoder of MiniLM's shape, checked against the CPU and timed beside sentence-transformers."""

import string
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from benchmarks.gpu.harness import BenchmarkContext, capture_warnings, restrict_gpu_memory
from nodelore.featurizers.base import Corpus
from nodelore.featurizers.local.source import ModelSource
from nodelore.featurizers.local.torch_generator import load_generator
from nodelore.featurizers.sentence import SentenceEmbedder, TransformerEmbedder

_MIN_COSINES = {"float32": 0.99999, "float16": 0.999, "bfloat16": 0.98}
_model_root = TemporaryDirectory()


@cache
def _generate_vocabulary(toy: bool) -> list[str]:
    rng = np.random.default_rng(0)
    letters = rng.choice(list(string.ascii_lowercase), (300 if toy else 32_000, 9))
    lengths = rng.integers(4, 10, len(letters))
    return sorted({"".join(word[:length]) for word, length in zip(letters, lengths, strict=True)})


def _generate_texts(context: BenchmarkContext, text_count: int, mean_words: int) -> list[str]:
    rng, vocabulary = np.random.default_rng(1), _generate_vocabulary(context.toy)
    lengths = 2 + rng.gamma(4, mean_words / 4, text_count).astype(int)
    word_indices = (rng.integers(len(vocabulary), size=length).tolist() for length in lengths)
    return [" ".join(map(vocabulary.__getitem__, indices)) for indices in word_indices]


@cache
def _save_model(toy: bool, kind: str) -> str:
    """Return the directory of a "sentence" model, of one that is "projected" by a dense layer, or of a "generator"."""
    tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", *_generate_vocabulary(toy)]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    directory, hidden_size = str(Path(_model_root.name, f"{kind}-{toy}")), 24 if toy else 384
    sizes = {"hidden_size": hidden_size, "intermediate_size": 4 * hidden_size, "num_hidden_layers": 1 if toy else 6}
    sizes |= {"num_attention_heads": 12, "vocab_size": len(tokens)}
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(directory)
    if kind == "generator":
        transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).save_pretrained(directory)
        return directory
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(directory)
    model = SentenceTransformer(directory, device="cpu")
    model.max_seq_length = 256
    model.append(Dense(hidden_size, 16) if kind == "projected" else Normalize())
    model.save(directory + "-saved", create_model_card=False)
    return directory + "-saved"


def _encode_texts(
    context: BenchmarkContext, featurizer: SentenceEmbedder, texts: list[str], resources: dict[Any, Any] | None = None
) -> np.ndarray:
    """Passing the same `resources` again keeps the model loaded."""
    resources = {} if resources is None else resources
    with TemporaryDirectory() as cache_directory:
        corpus = Corpus(pa.array(texts), cache=Path(cache_directory), device=context.device, resources=resources)
        return featurizer.fit_transform(corpus)[1]


def _compute_min_cosine(actual: np.ndarray, expected: np.ndarray) -> float:
    """The vectors are centred first, since the mean dominates a random model's embeddings."""
    return float(torch.cosine_similarity(*(torch.tensor(rows - expected.mean(0)) for rows in (actual, expected))).min())


def check_embeddings(context: BenchmarkContext, kind: str, precision: str) -> str:
    """Check a model of `kind` at `precision`, in `context`, against sentence-transformers on the CPU."""
    directory = _save_model(context.toy, "projected" if kind == "projected" else "sentence")
    texts, reference = _generate_texts(context, 40, 30), SentenceTransformer(directory, device="cpu")
    if kind == "transformers":
        del reference[2]
    featurizer = (TransformerEmbedder if kind == "transformers" else SentenceEmbedder)(
        model=directory, precision=precision
    )
    cosine = _compute_min_cosine(_encode_texts(context, featurizer, texts), reference.encode(texts))
    assert cosine > _MIN_COSINES[precision], f"the minimum cosine is {cosine}"
    return f"minimum cosine {cosine:.6f}"


def check_replies(context: BenchmarkContext) -> str:
    """Check that a language model generates the same replies on the device as on the CPU."""

    def generate_replies(device: str, precision: str) -> list[str]:
        model = load_generator(source, ["", ""], max_tokens=32, max_reply_tokens=2, precision=precision, device=device)
        return [reply for _, rows in model.run_batches(texts, split_long_texts=False, hint="") for reply in rows]

    source = ModelSource.resolve_version(_save_model(context.toy, "generator"), None)
    texts = pa.array(_generate_texts(context, 20, 8))
    expected = np.array(generate_replies("cpu", "float32"))
    full, half = (np.mean(generate_replies(context.device, dtype) == expected) for dtype in ("float32", "bfloat16"))
    summary = f"{full:.0%} of the replies agree in float32, and {half:.0%} in bfloat16"
    assert full > 0.9 and half > 0.5, summary
    return summary


def check_out_of_memory_fallback(context: BenchmarkContext) -> str:
    """Check that the encoder reduces its batch size under a memory limit, with the same embeddings."""
    context.require_gpu()
    directory, texts = _save_model(context.toy, "sentence"), _generate_texts(context, 2000, 150)
    expected = _encode_texts(context, SentenceEmbedder(model=directory), texts)
    with restrict_gpu_memory(context, 400e6), capture_warnings() as messages:
        actual = _encode_texts(context, SentenceEmbedder(model=directory, batch_tokens=400_000), texts)
    assert any("ran out of memory" in message for message in messages), "no out-of-memory warning was logged"
    assert _compute_min_cosine(actual, expected) > _MIN_COSINES["float16"]
    return messages[-1].rpartition(". ")[2]


def measure_encoding(context: BenchmarkContext, mean_words: int, implementation: str) -> float:
    """Return the milliseconds that `implementation` takes per 1,000 texts of `mean_words` words, in `context`.

    The model is already loaded. nodelore's time includes writing its cache.
    """
    directory = _save_model(context.toy, "sentence")
    texts = _generate_texts(context, 8 if context.toy else 10_000, mean_words)
    if implementation == "nodelore":
        encode = partial(_encode_texts, context, SentenceEmbedder(model=directory), resources={})
    elif implementation == "sentence-transformers":
        encode = SentenceTransformer(directory, device=context.device).encode
    else:
        encode = partial(SentenceTransformer(directory, device=context.device).half().encode, batch_size=256)
    encode(texts[:1000])
    durations = []
    for _ in range(1 if context.toy else 3):
        start_time = perf_counter()
        encode(texts)
        durations.append(perf_counter() - start_time)
    return 1e6 * median(durations) / len(texts)
