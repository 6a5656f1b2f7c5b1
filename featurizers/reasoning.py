"""Removal of the reasoning that some language models write before their reply."""

from nodelore.pipeline.errors import ConfigError

START_TAG, END_TAG = "<think>", "</think>"


def strip_reasoning(output: str, *, starts_in_reasoning: bool = False) -> str | None:
    """Return the reply in a model's `output`, or None if the output ends before the reasoning does.

    Args:
        output: The generated text.
        starts_in_reasoning: Whether the chat template puts the start tag in the prompt, as DeepSeek-R1's does.
    """
    _, end_tag, reply = output.rpartition(END_TAG)
    is_unfinished = not end_tag and (starts_in_reasoning or reply.lstrip().startswith(START_TAG))
    return None if is_unfinished else reply.strip()


def build_truncation_error(model: str, max_reply_tokens: int) -> ConfigError:
    """Return the error for an output of `model` that reached `max_reply_tokens` before the reply began."""
    return ConfigError(
        f"The output of {model} was truncated at {max_reply_tokens:,} tokens during its reasoning, before the reply. "
        f"Set a higher `max_reply_tokens`, such as {max(2048, 2 * max_reply_tokens)}, or use a model that does not "
        "reason."
    )
