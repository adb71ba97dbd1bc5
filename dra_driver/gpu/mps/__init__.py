"""MPS control daemons, and the supervisor that keeps them alive while the plugin comes and goes."""
