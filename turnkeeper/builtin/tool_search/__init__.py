"""A tool that finds deferred tools and brings them into the Turn's scope."""
