"""How the conformance suite trains and asks each family of models."""
