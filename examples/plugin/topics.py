"""A plug-in featurizer: each text's coordinates along the corpus's main topics (latent semantic analysis)."""

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize


class Topics:
    # With a fingerprint, rows are cached. The cache key also includes the settings and the fitted state.
    fingerprint = "topics-1"

    def __init__(self, topics: int = 64, words: int = 2000) -> None:
        self.topics, self.words = topics, words

    def fit(self, texts: list[str]) -> dict:
        """Return the fitted state as JSON. It is saved with the run, and passed to each call."""
        vectorizer = CountVectorizer(max_features=self.words, stop_words="english", binary=True)
        counts = normalize(vectorizer.fit_transform(texts))
        axes = TruncatedSVD(min(self.topics, *counts.shape), random_state=0).fit(counts).components_
        return {"words": vectorizer.get_feature_names_out().tolist(), "axes": axes.round(5).tolist()}

    def __call__(self, texts: list[str], state: dict) -> np.ndarray:
        counts = CountVectorizer(vocabulary=state["words"], binary=True).transform(texts)
        return normalize(counts) @ np.array(state["axes"]).T


if __name__ == "__main__":
    import nodelore

    nodelore.check_featurizer(Topics)
    print("Topics satisfies the contract.")
