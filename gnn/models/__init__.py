"""Encoders, which map a graph and its features to one vector per node."""
