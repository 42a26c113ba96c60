"""How code from outside the core is named, found, called and recorded: a user's plug-ins, and the published methods."""
