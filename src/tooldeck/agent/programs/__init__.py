"""A program stands in for the model: its calls are a reply's, and the graph's own tool step makes them."""
