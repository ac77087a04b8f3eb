"""A package named tensorflow that forwards to Headrace."""
