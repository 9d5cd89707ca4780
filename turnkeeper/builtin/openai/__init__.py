"""A model behind OpenAI's Responses or Chat Completions API, on its own server or any other."""
