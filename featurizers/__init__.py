"""Conversion of texts and columns to sparse and dense feature blocks."""
