"""From a `config.json` to an Architecture, through the modules that `transformers` builds."""
