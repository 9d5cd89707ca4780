"""The peers' agent loops. They stand apart, so that a plain Turn's worker loads none of them."""
