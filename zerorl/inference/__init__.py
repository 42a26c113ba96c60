"""From prompts to episodes: generators, transcripts and the episode loop."""
