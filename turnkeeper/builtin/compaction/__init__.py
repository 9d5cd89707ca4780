"""Keeps a long Session within the model's context by summarising its older part."""
