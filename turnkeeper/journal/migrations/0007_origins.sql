-- The path of the configuration file that an agent was published from, so that `chat` with another
-- file leaves it alone. Bytes, since a path need not be text. Null where it was never recorded.
ALTER TABLE agents ADD origin bytea;
