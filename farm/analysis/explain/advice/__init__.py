"""The change that is most likely to help: one that was timed, or else what the losses suggest."""
