"""Test-time search, and the verifier that guides it. Only a run that uses them imports this."""
