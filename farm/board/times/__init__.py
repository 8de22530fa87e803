"""Reads files of times that were measured on a board."""
