"""Objectives: how the outputs for one type of target are trained, scored and decoded."""
