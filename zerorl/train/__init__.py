"""From scored episodes to new weights."""
