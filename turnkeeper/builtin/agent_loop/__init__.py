"""The default agent: ask the model, run the tools that it calls, and repeat until it answers."""
