"""A model behind Anthropic's Messages API."""
