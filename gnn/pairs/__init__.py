"""Scorers of node pairs that complement the network: by earlier edges, by direction and by edge type."""
