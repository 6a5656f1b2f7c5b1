"""Two-stage recommendation: sparse retrieval of candidates, then a reranker."""
