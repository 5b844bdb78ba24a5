"""Lend idle capacity to an HTCondor pool."""
