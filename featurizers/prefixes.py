"""The text prefixes that embedding models were trained with, by model family."""

import re
from pathlib import PurePath

# Each is the prefix that the model card recommends for features or for classification.
_PREFIXES = {
    r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)": "query: ",
    r"nomic-embed-text": "classification: ",
}
# These models declare prompts in their files, which a local model reads but an endpoint does not apply.
_ENDPOINT_PREFIXES = {r"embedding-?gemma": "task: classification | query: "}


def resolve_prompt(model: str, prompt: str | None, *, is_endpoint: bool = False) -> str | None:
    """Return `prompt`, or if it is None the prefix of the family of `model`, whatever its namespace and tag."""
    if prompt is not None:
        return prompt
    prefixes = _PREFIXES | _ENDPOINT_PREFIXES if is_endpoint else _PREFIXES
    name = PurePath(model).name.lower().replace("_", "-")
    return next((prefix for pattern, prefix in prefixes.items() if re.search(pattern, name)), None)
