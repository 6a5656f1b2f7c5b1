"""Checks every CUDA path against the CPU, then times it beside PyG and sentence-transformers."""
