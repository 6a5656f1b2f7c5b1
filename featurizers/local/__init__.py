"""Local execution of Hugging Face models."""
