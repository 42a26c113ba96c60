"""Published methods, each a folder that plugs into the core. They import only its public modules."""
