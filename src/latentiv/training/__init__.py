"""Training of the papers' networks. Every module here but `settings` imports torch."""
