"""Node predictors that are fitted beside the network, and the weights that combine their outputs."""
