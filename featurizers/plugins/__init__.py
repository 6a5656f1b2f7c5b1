"""User-defined featurizers: any callable from a list of texts to a matrix.

A plug-in with a `fit(texts)` method that returns JSON is called as `plugin(texts, state)`. The rows of a plug-in with
a `fingerprint` attribute are cached.
"""
