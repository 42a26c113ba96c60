"""What the tests share: tiny models, made-up environments, stand-in servers and assertions."""
