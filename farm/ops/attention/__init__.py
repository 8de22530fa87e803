"""The ops by which a token draws on the tokens before it."""
