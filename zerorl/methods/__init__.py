"""Published methods, each a folder that plugs into the core. See `zerorl.plugins.methods`."""
