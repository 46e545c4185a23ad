"""Importing a model that Juice saved."""
