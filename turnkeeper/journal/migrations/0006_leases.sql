-- One row for each worker that is at work. `holds` names its claims, as ID#FENCE.
CREATE TABLE worker_leases (
    worker text PRIMARY KEY,
    until  timestamptz NOT NULL,
    holds  text[] NOT NULL
);

ALTER TABLE calls
    ADD held boolean NOT NULL DEFAULT false,      -- its latest claim has not let go
    ADD handed_back integer NOT NULL DEFAULT 0;   -- the starts that a shutdown ended

ALTER TABLE messages ADD total_steps integer NOT NULL DEFAULT 0;  -- those of its children too
