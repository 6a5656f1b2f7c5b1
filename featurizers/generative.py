"""Features that a language model generates, as in the GCNIII paper's Figure 3."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PlainSerializer, PlainValidator, PositiveInt

from nodelore.featurizers.base import Corpus, Embedder, Matrix, State
from nodelore.featurizers.language_model import LanguageModelFeaturizer
from nodelore.featurizers.multi_hot import MultiHotFeaturizer
from nodelore.featurizers.registry import parse_featurizer
from nodelore.featurizers.sentence import SentenceEmbedder
from nodelore.featurizers.terms import TermCounts
from nodelore.featurizers.trust import Allowlist
from nodelore.pipeline.describe import describe_classes
from nodelore.pipeline.errors import ConfigError

# The prompts are part of the fingerprints, so an edit invalidates cached replies.
_KEYWORDS_PROMPT = "{text}\n\nList up to eight keywords for the topics of the text above, separated by commas."
_EXPLANATION_PROMPTS = {
    "summary": "{text}\n\nSay in one or two sentences what the text above is about, and what field it belongs to.",
    "guess": "{text}\n\nWhich of these classes fits the text above best: {classes}? Name the class, then say why.",
}
_SEPARATOR_PATTERN = re.compile(r"[,;\n\u3001\uff0c\uff1b]")
_LIST_MARKUP_PATTERN = re.compile(r"^.*[:\uff1a]|^[\W_]*\d+[.)](\s|$)|^[\s*\-\u2022\"'\[(]+|^and\s|[\s*.\"'\]]+$")
_MAX_KEYWORD_WORDS = 5


def parse_keywords(reply: str) -> list[str]:
    """Extract the list items of `reply`, without heading, numbers, bullets or quotes. Sentences are dropped."""
    keywords = []
    for item in _SEPARATOR_PATTERN.split(reply.casefold()):
        while (stripped := _LIST_MARKUP_PATTERN.sub("", item)) != item:
            item = stripped
        if 0 < len(words := item.split()) <= _MAX_KEYWORD_WORDS:
            keywords.append(" ".join(words))
    return keywords


class LlmKeywords(LanguageModelFeaturizer, MultiHotFeaturizer):
    """Sparse: the keywords that a language model extracts from each description."""

    type: Literal["llm-keywords"] = "llm-keywords"
    min_df: PositiveInt = 2
    """Keep keywords that are extracted from at least this many texts."""

    vocabulary_key: ClassVar[str] = "concepts"
    empty_vocabulary_message: ClassVar[str] = "{model} listed no keywords. Try another `model` or `prompt`."

    def build_prompt_parts(self, corpus: Corpus) -> list[str]:
        return (self.prompt or _KEYWORDS_PROMPT).split("{text}")

    def prepare_state(self, corpus: Corpus) -> State:
        return {"question": self.build_request(corpus)}

    def count_values(self, corpus: Corpus, state: State) -> TermCounts:
        """Count the keywords in the replies to `corpus`, under the request in `state`."""
        replies = self.generate_replies(corpus, state["question"]).texts.to_pylist()
        keywords = pa.array(list(map(parse_keywords, replies)), pa.large_list(pa.large_string()))
        return TermCounts.from_occurrences(
            pc.list_parent_indices(keywords).to_numpy(), keywords.flatten(), len(replies)
        )


def _parse_embedder(value: Any) -> Embedder:
    if not isinstance(featurizer := parse_featurizer(value), Embedder):
        raise ValueError("expected one dense text featurizer, such as a sentence model.")
    return featurizer


_EmbedderField = Annotated[
    Embedder,
    PlainValidator(_parse_embedder, json_schema_input_type=str | dict[str, Any]),
    PlainSerializer(lambda embedder: embedder.model_dump(mode="json")),
]


class LlmExplain(LanguageModelFeaturizer):
    """Dense: the embedding of a language model's summary of each description, or of its reasoned guess at the class."""

    type: Literal["llm-explain"] = "llm-explain"
    write: Literal["summary", "guess"] = "summary"
    """What to generate. A guess chooses among the class descriptions, which replace {classes} in a `prompt`."""
    embed_with: _EmbedderField = Field(default_factory=SentenceEmbedder)
    """The dense text featurizer that embeds the replies."""

    def build_prompt_parts(self, corpus: Corpus) -> list[str]:
        parts = (self.prompt or _EXPLANATION_PROMPTS[self.write]).split("{text}")
        if not any("{classes}" in part for part in parts):
            return parts
        descriptions = filter(None, map(describe_classes, corpus.graphs.values()))
        classes = sorted({text for _, texts in descriptions for text in texts.to_pylist()})
        if not classes:
            raise ConfigError("llm-explain has no classes to guess among. Set the graph's `label` or `classes`.")
        return [part.replace("{classes}", "; ".join(classes)) for part in parts]

    def resolve_paths(self, base_directory: Path) -> Self:
        resolved = super().resolve_paths(base_directory)
        return resolved.model_copy(update={"embed_with": self.embed_with.resolve_paths(base_directory)})

    def apply_allowlist(self, allowlist: Allowlist) -> Self:
        allowed = super().apply_allowlist(allowlist)
        return allowed.model_copy(update={"embed_with": self.embed_with.apply_allowlist(allowlist)})

    def validate_corpus(self, corpus: Corpus) -> None:
        super().validate_corpus(corpus)
        self.embed_with.validate_corpus(corpus)

    def fit(self, corpus: Corpus) -> State:
        return self.fit_transform(corpus)[0]

    def fit_transform(self, corpus: Corpus) -> tuple[State, Matrix]:
        request = self.build_request(corpus)
        state, vectors = self.embed_with.fit_transform(self.generate_replies(corpus, request))
        return {"question": request, "embedder": state}, vectors

    def transform(self, corpus: Corpus, state: State) -> Matrix:
        """Embed the replies to `corpus`, under the request in `state`."""
        return self.embed_with.transform(self.generate_replies(corpus, state["question"]), state["embedder"])

    def find_uncached_texts(self, corpus: Corpus) -> list[np.ndarray]:
        if len(indices := self.find_uncached_replies(corpus)):
            return [indices]
        return self.embed_with.find_uncached_texts(self.generate_replies(corpus, self.build_request(corpus)))

    def get_identity(self, state: State) -> dict[str, Any]:
        return super().get_identity(state) | {"embed_with": self.embed_with.get_identity(state["embedder"])}
