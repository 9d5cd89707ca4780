"""Any model that Pydantic AI knows, such as Gemini, Vertex and Bedrock, as a `MODEL`."""
