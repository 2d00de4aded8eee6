"""What every interface shares: questions, formats, limits and scopes."""
