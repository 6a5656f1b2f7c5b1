"""The Wide side of a graph task: bags of substructures, and the models that read them."""
