"""The networks, the pooling that stands in front of them, and the model file."""
