-- `reasoning` is a provider's opaque value. `files` lists the id, name, media type and size of each.
ALTER TABLE steps ADD model text, ADD reasoning json, ADD files json;
ALTER TABLE calls ADD files json;
ALTER TABLE messages
    ADD model text,                                 -- these three are of the Step that answered
    ADD reasoning json,
    ADD files json,
    ADD waits_for text[],                           -- the models whose return would wake it
    ADD refused_by text[] NOT NULL DEFAULT '{}',    -- those whose quota refused its own call
    ADD early_attempts integer NOT NULL DEFAULT 0;
CREATE INDEX messages_waiting_for ON messages (created_at) WHERE waits_for IS NOT NULL;

-- What models and tools made for a message. What its sender attached is in `attachments`.
CREATE TABLE files (
    message text NOT NULL REFERENCES messages ON DELETE CASCADE,
    digest  text NOT NULL,
    data    bytea NOT NULL,
    PRIMARY KEY (message, digest)
);

-- A model is here from a call that it did not serve until one that it does.
CREATE TABLE failing_models (
    key        text PRIMARY KEY,
    spent      boolean NOT NULL,  -- false: it was out of reach
    cause      text NOT NULL,
    resets_at  timestamptz,
    probed_at  timestamptz NOT NULL,
    refused_at timestamptz NOT NULL
);

-- What each attempt at a Step used. It is apart from `turns`, since a stopped Step reports after
-- its Turn has ended. The token columns of `turns` hold only what release 0.1.0 counted.
CREATE TABLE usage (
    turn             text NOT NULL REFERENCES turns ON DELETE CASCADE,
    fence            integer NOT NULL,
    model            text NOT NULL,  -- empty if the plugin named none
    input_tokens     bigint NOT NULL,
    output_tokens    bigint NOT NULL,
    cached_tokens    bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    estimated        boolean NOT NULL,
    at               timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (turn, fence, model)
);
-- One for each half of `all_usage`, so that a range of time costs only as much as it holds.
CREATE INDEX usage_at ON usage (at);
CREATE INDEX turns_with_tokens ON turns (started_at) WHERE input_tokens + output_tokens > 0;

CREATE VIEW all_usage AS
    SELECT turn, model, input_tokens, output_tokens, cached_tokens, reasoning_tokens, estimated, at
    FROM usage
    UNION ALL
    SELECT id, '', input_tokens, output_tokens, 0, 0, false, started_at
    FROM turns WHERE input_tokens + output_tokens > 0;
