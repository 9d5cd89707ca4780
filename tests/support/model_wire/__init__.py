"""The wire protocols of the stand-in model: what each accepts, and how it streams and fails.

Each rule names its source. `owner/repo#1` is a GitHub thread that quotes the real server's reply.
Three kinds of rule are in our own words: those for a malformed request, which `require` states,
the base rules of Chat Completions and Messages, and any that is marked as stricter than the real
server. A stricter rule refuses what the real server would take at a cost that no test could see.
"""
