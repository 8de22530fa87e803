"""Guided search: which configurations of one problem to try next. It runs none of them."""
