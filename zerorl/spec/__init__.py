"""The settings of a run, in sections, and how they are read from presets, files and overrides."""
