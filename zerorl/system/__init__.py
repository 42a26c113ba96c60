"""What the package needs from the operating system: files, locks, processes, signals and the terminal."""
