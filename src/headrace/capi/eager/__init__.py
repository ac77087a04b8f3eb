"""The TFE_ functions, which run ops at once, and the unified API, which may also trace them."""
